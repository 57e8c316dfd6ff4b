# Two more seeds of the full study's students, at the γ and beam that its validation chose.
extends: multi30k_full.yaml
study: multi30k_students
seeds: [4, 5]

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl]

rerank:
  gamma: 0.5
  beam: 20

rl:
  synthetic_kind: sampled
