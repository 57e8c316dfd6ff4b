# Direct reward training on Multi30k, beside the three searches of the same teachers.
extends: multi30k.yaml
study: multi30k_rl

systems: [greedy, beam, bsr, rl, greedy_int8]

rl:
  round_sentences: 4000
  training: {learning_rate: 3e-4, warmup_updates: 20, max_updates: 1100, batch_tokens: 1000}
