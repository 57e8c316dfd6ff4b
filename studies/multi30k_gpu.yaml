# The searches and `rl` on one GPU, where the forward teacher can be larger and `rl` can have millions of sources.
extends: multi30k_wide.yaml
study: multi30k_gpu

model: {feed_forward: 1024, encoder_layers: 4, decoder_layers: 4}
training: {learning_rate: 2e-3, max_updates: 7000, batch_tokens: 4096, dropout: 0.35, weight_decay: 0.15}

reverse:
  model: {feed_forward: 512, encoder_layers: 3}
  training: {batch_tokens: 3000}

rl:
  round_sentences: 300000
  synthetic_share: 0.98
  synthetic_kind: mixed
  training: {learning_rate: 5e-4, max_updates: 12000, batch_tokens: 16384, pass_tokens: 16384}

resources: {jobs_per_gpu: 8, chunk_sentences: 10000}
