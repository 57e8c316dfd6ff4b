# The searches and `rl` with a forward teacher twice as wide as multi30k_long's, and that study's reverse teacher.
extends: multi30k_long.yaml
study: multi30k_wide

model: {width: 256, decoder_layers: 3}
training: {learning_rate: 2.5e-3, max_updates: 6500, dropout: 0.3, weight_decay: 0.1}

reverse:
  model: {width: 128, decoder_layers: 2}
  training: {learning_rate: 4e-3, max_updates: 8500, dropout: 0.25, weight_decay: 0.05}

rl:
  synthetic_kind: sampled
  training: {learning_rate: 3.5e-4, max_updates: 2000}
