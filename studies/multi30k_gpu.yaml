# The full study with three seeds, on one GPU.
extends: multi30k_full.yaml
study: multi30k_gpu
seeds: [1, 2, 3]

resources: {device: cuda, jobs_per_gpu: 12}
