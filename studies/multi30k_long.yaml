# The searches and `rl` with teachers that train three times as long as the full study's, with more regularisation.
extends: multi30k_full.yaml
study: multi30k_long

systems: [greedy, beam, bsr, rl]

training:
  learning_rate: 4e-3
  max_updates: 8500
  patience: 100
  batch_tokens: 3000
  dropout: 0.25
  weight_decay: 0.05

rl:  # each run is as long as these teachers take
  synthetic_kind: [sampled, mixed]
  untried_weight: 0.05
  embedding_rate: 0.3
  average_updates: 150
  training: {learning_rate: 7e-4, max_updates: 2850}
