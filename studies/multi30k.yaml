# Multi30k German-English image descriptions (Elliott, Frank, Sima'an and Specia, 2016),
# sized for two processor cores. The test set is test_2016_flickr.
study: multi30k
seeds: [1]

corpus:
  source: de
  target: en
  folder: null  # a folder that holds these six files, to use in place of the downloads
  train:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.de.gz
      sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/train.en.gz
      sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
  valid:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.de.gz
      sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/val.en.gz
      sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
  test:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.de.gz
      sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/test_2016_flickr.en.gz
      sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9

cleaning:
  max_length: 100

subwords:
  size: 5000

model:
  width: 128
  heads: 4
  feed_forward: 512
  encoder_layers: 3
  decoder_layers: 2
  pre_norm: true

training:
  learning_rate: 3e-3
  schedule: linear
  warmup_updates: 500
  max_updates: 5500
  batch_tokens: 1500
  dropout: 0.1
  clip_norm: 1

il:
  p: 0.1
  selection: reward
  training:
    learning_rate: 2e-4
    dropout: [0.1, 0.2]
    warmup_updates: 20
    max_updates: 700
    validate_updates: 100
    batch_tokens: 1500

q:
  form: [anchored, dueling, plain]
  target_updates: 1
  value_updates: 20
  shares:  # nearer to the greedy output than the paper's: see docs/measurements.md
    q_sample: 0.05
    q_greedy: 0.05
    teacher_sample: 0
    teacher_greedy: 0.2
    teacher_beam: 0
    teacher_wide_beam: 0.3
    bsr: 0.4
  wide_beam: 20
  round_trajectories: 9000
  replays: 1
  convergence_patience: 1
  training:
    learning_rate: 2e-4
    warmup_updates: 20
    max_updates: 700
    batch_tokens: 2000

rerank:
  beam: [5, 10, 20]

pseudo_corpus:
  shards: 4
