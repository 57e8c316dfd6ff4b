# The paper's WMT'16 Romanian-English study (Bojar et al., 2016), on GPUs.
# docs/presets.md gives the recipe, and says what has not been run.
extends: grids/paper.yaml  # 300 points of il and 240 of q for each seed: remove it to train one of each
study: wmt16_ro_en
seeds: [1, 2, 3]

corpus:
  source: ro
  target: en
  folder: null  # a folder that holds these four files, to use in place of the downloads
  train:
    - - &europarl
        url: http://data.statmt.org/wmt16/translation-task/training-parallel-ep-v8.tgz
        sha256: 8917bd3bef3bc894c8519ca1f8a4c7c330aad08a1263655a9d99ee13d532e3c7
        member: training-parallel-ep-v8/europarl-v8.ro-en.ro
      - {<<: *europarl, member: training-parallel-ep-v8/europarl-v8.ro-en.en}
    - - url: http://opus.nlpl.eu/download.php?f=SETIMES/v2/tmx/en-ro.tmx.gz
        sha256: 56bfaa2a8c8bdfccb7b50cc926067e2291347d807004e81faab8762ddbf26302
        name: en-ro.tmx.gz
  valid:
    - &valid
      url: https://data.statmt.org/wmt16/translation-task/dev.tgz
      md5: 4a3dc2760bb077f4308cce96b06e6af6
      member: dev/newsdev2016-roen-src.ro.sgm
    - {<<: *valid, member: dev/newsdev2016-roen-ref.en.sgm}
  test:
    - &test
      url: https://data.statmt.org/wmt16/translation-task/test.tgz
      md5: 3d809cd0c2c86adb2c67034d15c4e446
      member: test/newstest2016-roen-src.ro.sgm
    - {<<: *test, member: test/newstest2016-roen-ref.en.sgm}

cleaning:
  max_words: 80
  remove_held_out: false  # as in the recipe; the report counts the pairs that this keeps

subwords:
  algorithm: subword_nmt
  size: 35000  # merges; the paper gives none, but its parameter count implies 34,976 entries
  joint_dictionary: true
  # The paper's Romanian examples are in lower case, without diacritics.
  moses: {lowercase: true, normalise_punctuation: true, strip_diacritics: [ro]}

model:
  width: 512
  heads: 8
  feed_forward: 2048
  encoder_layers: 6
  decoder_layers: 6
  tied_embeddings: all

training:
  learning_rate: 5e-4
  batch_tokens: 65536
  dropout: 0.1

search:
  baseline_beam: 5

rerank:  # the paper's tuning chose 0.5 and 70
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
  beam: [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]

pseudo_corpus:
  precision: auto  # the device's fastest. Tuning and test sets stay in fp32
  shards: 32

bleu: {lowercase: true, chrf_lowercase: true}

evaluation: {published: wmt16_ro_en, bucket_width: 20}

resources:
  text_minutes: 120  # Moses runs in Python, on one core
