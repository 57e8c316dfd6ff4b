# The three searches of Multi30k's teachers, with three seeds.
extends: multi30k.yaml
study: multi30k_seeds
seeds: [1, 2, 3]

systems: [greedy, beam, bsr]
