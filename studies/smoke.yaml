# Every stage at toy size, on synthetic text. It checks an installation; its scores mean nothing.
study: smoke
systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl]  # nat and nat_mrt are set up too, and take a minute more

corpus:
  source: de
  target: en
  synthetic: {train: 600, valid: 30, test: 40}

cleaning:
  max_length: 60

subwords:
  size: 700

model: {width: 32, heads: 2, feed_forward: 64, encoder_layers: 1, decoder_layers: 1, pre_norm: true}

training:
  learning_rate: 1e-2
  schedule: linear
  warmup_updates: 20
  max_updates: 150
  batch_tokens: 500
  dropout: 0

il:
  p: [0, 0.5]
  training: {learning_rate: 1e-3, warmup_updates: 2, max_updates: 20, batch_tokens: 500}

q:
  training: {learning_rate: 1e-3, warmup_updates: 2, max_updates: 30, batch_tokens: 500}
  value_updates: 5
  round_trajectories: 100
  wide_beam: 6

rl:
  training: {learning_rate: 1e-3, warmup_updates: 2, max_updates: 10, batch_tokens: 500}
  round_sentences: 100
  deviations: 4

nat:
  passes: 3
  validation_passes: 3
  length_beam: 1
  curve_passes: [1, 3]
  mrt:
    hypotheses: 2
    rollout_passes: 2
    training: {learning_rate: 1e-3, warmup_updates: 2, max_updates: 10, batch_tokens: 500}
  variants:
    mrt: {risk: noisy_channel, risk_scale: 0.01}

search:
  baseline_beam: 3

rerank:
  gamma: [0.1, 0.9]
  beam: [4, 6]

pseudo_corpus:
  shards: 2

evaluation:
  speed_sentences: 20
