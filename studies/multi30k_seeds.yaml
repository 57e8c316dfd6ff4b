# The three searches of Multi30k's teachers, and `rl` as in the full study, with three seeds.
extends: multi30k_full.yaml
study: multi30k_seeds
seeds: [1, 2, 3]

systems: [greedy, beam, bsr, rl]
