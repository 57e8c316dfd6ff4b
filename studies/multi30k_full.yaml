# Multi30k with every system and three seeds, sized for one GPU.
extends: multi30k.yaml
study: multi30k_full
seeds: [1, 2, 3]

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, nat, nat_mlm, nat_mrt]

training: {learning_rate: 4e-3, warmup_updates: 300, max_updates: 2400, patience: 100, batch_tokens: 4096}

il:
  training: {dropout: 0.1, max_updates: 300, batch_tokens: 4096}

q:
  form: anchored
  training: {max_updates: 400, batch_tokens: 4096}

rl:
  round_sentences: 100000
  synthetic_share: 0.95
  replays: 1
  optimiser: soap
  temperature: 1
  training: {learning_rate: 1e-3, warmup_updates: 40, max_updates: 4000, patience: 100, batch_tokens: 8192}

nat:
  model: {decoder_layers: 3}
  training: {max_updates: 3600}
  validation_passes: 4
  length_beam: 3
  curve_passes: [1, 2, 4, 10]
  mrt:
    baseline: others
    hypotheses: 3
    rollout_passes: 2
    selection: last
    training: {learning_rate: 2e-4, warmup_updates: 20, max_updates: 200, batch_tokens: 1500}
  variants:
    mlm: {alpha: 0}
    mrt: {}

pseudo_corpus:
  shards: 1
  precision: auto

evaluation:
  speed_sentences: 1000
