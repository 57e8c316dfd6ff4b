# Direct reward training on Multi30k, beside the three searches of the same teachers.
extends: multi30k.yaml
study: multi30k_rl

systems: [greedy, beam, bsr, rl, greedy_int8]

rl:
  round_sentences: 20000
  synthetic_share: 0.9
  replays: 1
  temperature: 1
  training: {learning_rate: 1e-3, warmup_updates: 40, max_updates: 1450, patience: 100, batch_tokens: 3072}
