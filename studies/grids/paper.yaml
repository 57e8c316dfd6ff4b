# The paper's search for il and q: 300 and 240 points, each a training job for every seed.
# It holds no data. Name it after a study: snakemake --configfile mine.yaml studies/grids/paper.yaml
# What the paper leaves open, such as the number of updates, stays as the study has it.
il:
  p: [0, 0.1, 0.5, 0.9, 1]
  training:
    learning_rate: [1e-6, 5e-6, 1e-5, 3e-5, 5e-5]
    dropout: [0, 0.05, 0.1, 0.3]
    batch_tokens: [16384, 32768, 65536]  # 4, 8 and 16 passes
    pass_tokens: 4096
    weight_decay: 1e-4

q:
  form: plain
  trace_decay: 0
  shares: {q_sample: 0.3, q_greedy: 0.2, teacher_sample: 0.2, teacher_greedy: 0.1, teacher_beam: 0.1,
           teacher_wide_beam: 0.1, references: 0, bsr: 0, ensemble: 0}
  wide_beam: 50
  target_updates: [10, 20, 30, 50, 150]
  training:
    learning_rate: [1e-5, 3e-5, 5e-5, 1e-4]
    dropout: [0, 0.01, 0.05, 0.1]
    batch_tokens: [16384, 32768, 65536]
    pass_tokens: 4096
    weight_decay: 1e-4
