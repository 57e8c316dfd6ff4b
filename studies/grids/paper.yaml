# The paper's search for il and q: 300 and 240 points, each a training job for every seed.
# It holds no data. Name it after a study: snakemake --configfile mine.yaml studies/grids/paper.yaml
il:
  p: [0, 0.1, 0.5, 0.9, 1]
  training:
    learning_rate: [1e-6, 5e-6, 1e-5, 3e-5, 5e-5]
    dropout: [0, 0.05, 0.1, 0.3]
    batch_tokens: [16384, 32768, 65536]  # 4, 8 and 16 passes
    pass_tokens: 4096
    weight_decay: 1e-4

q:
  target_updates: [10, 20, 30, 50, 150]
  training:
    learning_rate: [1e-5, 3e-5, 5e-5, 1e-4]
    dropout: [0, 0.01, 0.05, 0.1]
    batch_tokens: [16384, 32768, 65536]
    pass_tokens: 4096
    weight_decay: 1e-4
