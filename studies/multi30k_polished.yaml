# A seed of multi30k_long whose teachers are then polished. `rl` takes about as long as all of that.
extends: multi30k_long.yaml
study: multi30k_polished
seeds: [3]

polish: true

rl:
  synthetic_kind: mixed
  round_sentences: 30000
  synthetic_share: 0.97
  length_bonus: 0.2  # on validation, R prefers shorter outputs than beam's
  training: {learning_rate: 7e-4, max_updates: 1800, batch_tokens: 8192, pass_tokens: 4096}
