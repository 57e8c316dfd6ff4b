# The full study with three seeds, on one GPU, where `rl` can have many more sources.
extends: multi30k_full.yaml
study: multi30k_gpu
seeds: [1, 2, 3]

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, nat, nat_mlm, nat_mrt]

rl:
  round_sentences: 200000
  synthetic_share: 0.97
  training: {max_updates: 8000, batch_tokens: 12288, pass_tokens: 12288}

pseudo_corpus:
  shards: 1

resources: {device: cuda, jobs_per_gpu: 14, chunk_sentences: 10000}
