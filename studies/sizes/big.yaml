# The preset `big`, for 3 million pairs or more, on a GPU. `init --preset demo` writes every setting.
subwords:
  size: 32000

model:
  width: 1024
  heads: 16
  feed_forward: 4096
  encoder_layers: 6
  decoder_layers: 6
  pre_norm: true

training:
  learning_rate: 5e-4
  warmup_updates: 4000
  max_updates: 200000
  patience: 5  # epochs without a better validation BLEU
  batch_tokens: 65536
  dropout: 0.1

rerank:  # lists are tuned on the validation set
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
  beam: [5, 10, 20, 30, 40, 50]

pseudo_corpus:
  precision: auto  # the device's fastest. Tuning and test sets stay in fp32
  shards: 64  # jobs that can run side by side
