# Direct reward training for about as long as the teachers take, mostly on synthetic sources.
extends: multi30k_rl.yaml
study: multi30k_rl_long

rl:
  round_sentences: 20000
  synthetic_share: 0.9
  replays: 1
  optimiser: soap
  temperature: 1
  training: {learning_rate: 1e-3, warmup_updates: 40, max_updates: 1450, patience: 100, batch_tokens: 3072}
