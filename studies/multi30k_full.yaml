# Multi30k with every system and three seeds, sized for one GPU.
extends: multi30k.yaml
study: multi30k_full
seeds: [1, 2, 3]

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, kd_int8, nat, nat_mlm, nat_mrt]

model: {width: 256, feed_forward: 1024, decoder_layers: 3}

training:
  learning_rate: 2e-3
  warmup_updates: 500
  max_updates: 4000
  patience: 100
  batch_tokens: 6144
  dropout: 0.3

rerank:
  beam: [5, 10, 20, 50]
