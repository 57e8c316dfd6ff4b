# `rl` on over three times the sources of multi30k_long_seeds, which takes far longer than its teachers.
extends: multi30k_long_seeds.yaml
study: multi30k_rounds
seeds: [3]  # of the two, its `rl` closed more of the gap on validation

systems: [greedy, beam, bsr, rl]

rl:
  round_sentences: 40000
  synthetic_share: 0.98  # so that the training set is read about as often
  training: {learning_rate: 8e-4, max_updates: 2400, batch_tokens: 12288, pass_tokens: 6144}
