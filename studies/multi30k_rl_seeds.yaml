# Two more seeds of the full study's searches and `rl`, at the γ and beam that its validation chose.
extends: multi30k_full.yaml
study: multi30k_rl_seeds
seeds: [2, 3]

systems: [greedy, beam, bsr, rl]

rerank:
  gamma: 0.5
  beam: 20
