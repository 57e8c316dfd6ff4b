# Teachers with the paper's IWSLT architecture, trained briefly on Multi30k, for the benchmark of the search.
extends: multi30k.yaml
study: multi30k_iwslt

systems: [greedy, beam, bsr]

subwords:
  size: 8000  # between the paper's two dictionaries

model:
  width: 512
  heads: 4
  feed_forward: 1024
  encoder_layers: 6
  decoder_layers: 6
  pre_norm: false
  tied_embeddings: output

training:
  learning_rate: 4e-4
  warmup_updates: 500
  max_updates: 2300
  batch_tokens: 2048
