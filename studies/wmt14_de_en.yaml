# The paper's WMT'14 German-English study (Bojar et al., 2014), on GPUs.
# docs/presets.md gives the recipe, and says what has not been run.
extends: grids/paper.yaml  # 300 points of il and 240 of q for each seed: remove it to train one of each
study: wmt14_de_en
seeds: [1, 2, 3]

corpus:
  source: de
  target: en
  folder: null  # a folder that holds these five files, to use in place of the downloads
  train:
    - - &europarl
        url: http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz
        sha256: 0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7
        member: training/europarl-v7.de-en.de
      - {<<: *europarl, member: training/europarl-v7.de-en.en}
    - - &crawl
        url: http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
        sha256: c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5
        member: commoncrawl.de-en.de
      - {<<: *crawl, member: commoncrawl.de-en.en}
    - - &commentary
        url: http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz
        sha256: cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485
        member: training/news-commentary-v9.de-en.de
      - {<<: *commentary, member: training/news-commentary-v9.de-en.en}
  valid:
    - &valid
      url: https://statmt.org/wmt13/test.tgz
      md5: 48eca5d02f637af44e85186847141f67
      member: test/newstest2013-src.de.sgm
    - {<<: *valid, member: test/newstest2013-src.en.sgm}
  test:
    - &test
      url: https://statmt.org/wmt14/test-full.tgz
      md5: a8cd784e006feb32ac6f3d9ec7eb389a
      member: test-full/newstest2014-deen-src.de.sgm
    - {<<: *test, member: test-full/newstest2014-deen-ref.en.sgm}

cleaning:
  max_length: 250
  max_length_ratio: 1.5
  remove_held_out: false  # as in the recipe; the report counts the pairs that this keeps

subwords:
  algorithm: subword_nmt
  size: 32000  # merges, not fairseq's 40,000: the paper's parameter count implies 32,768 entries
  joint_dictionary: true
  moses: {normalise_punctuation: true, split_hyphens: true}

model:
  width: 1024
  heads: 16
  feed_forward: 4096
  # The paper prints 8 layers, but its 209,911,808 parameters are those of 6, with 32,768 entries.
  # With 8, the layers alone would have 235,143,168.
  encoder_layers: 6
  decoder_layers: 6
  tied_embeddings: all

training:
  learning_rate: 5e-4
  batch_tokens: 65536
  dropout: 0.1

search:
  baseline_beam: 7

rerank:  # the paper's tuning chose 0.5 and 50
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
  beam: [5, 10, 20, 30, 40, 50]

pseudo_corpus:
  precision: auto  # the device's fastest. Tuning and test sets stay in fp32
  shards: 256

evaluation: {published: wmt14_de_en, bucket_width: 20}

resources:
  text_minutes: 480  # Moses runs in Python, on one core
  text_memory_mb: 16000
  training_memory_mb: 32000
