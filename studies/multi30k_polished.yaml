# A seed of multi30k_long whose teachers are then polished. `rl` may train as long as all of that takes.
extends: multi30k_long.yaml
study: multi30k_polished
seeds: [3]

polish: true

rl:
  synthetic_kind: mixed
