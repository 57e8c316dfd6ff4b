# The preset `small`, for under 100,000 pairs. `init --preset demo` writes every setting.
subwords:
  size: 8000

model:
  width: 256
  heads: 4
  feed_forward: 1024
  encoder_layers: 3
  decoder_layers: 3
  pre_norm: true

training:
  learning_rate: 1e-3
  warmup_updates: 1000
  max_updates: 30000
  patience: 10  # epochs without a better validation BLEU
  batch_tokens: 2048
  dropout: 0.3

il:
  training: {learning_rate: 1e-4, max_updates: 2000, batch_tokens: 4096}

q:
  round_trajectories: 20000
  training: {learning_rate: 1e-4, max_updates: 3000, batch_tokens: 4096}

rl:  # a corpus this small has too few sources, so most are synthetic
  round_sentences: 20000
  synthetic_share: 0.9
  synthetic_kind: mixed
  replays: 1
  optimiser: soap
  temperature: 1
  untried_weight: 0.05
  embedding_rate: 0.3
  average_updates: 150
  training: {learning_rate: 3.5e-4, warmup_updates: 40, max_updates: 2000, patience: 100, batch_tokens: 3072}

rerank:  # lists are tuned on the validation set
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
  beam: [5, 10, 20, 50]

pseudo_corpus:
  precision: auto  # the device's fastest. Tuning and test sets stay in fp32
  shards: 4  # jobs that can run side by side
