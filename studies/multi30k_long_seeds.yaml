# Two more seeds of multi30k_long, with all that its validation chose, and with the non-autoregressive models.
extends: multi30k_long.yaml
study: multi30k_long_seeds
seeds: [2, 3]

systems: [greedy, beam, bsr, rl, nat, nat_mlm, nat_mrt]

rerank:
  gamma: 0.3
  beam: 20

rl:
  synthetic_kind: mixed

nat:  # as in the full study, and not as these teachers
  training: {learning_rate: 3e-3, patience: 10, batch_tokens: 1500, dropout: 0.1, weight_decay: 1e-4}
