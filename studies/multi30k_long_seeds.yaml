# Two more seeds of multi30k_long, with all that its validation chose.
extends: multi30k_long.yaml
study: multi30k_long_seeds
seeds: [2, 3]

rerank:
  gamma: 0.3
  beam: 20

rl:
  synthetic_kind: mixed
