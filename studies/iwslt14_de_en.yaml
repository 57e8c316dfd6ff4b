# The paper's IWSLT'14 German-English study: TED talks (Cettolo et al., 2014), on GPUs.
# docs/presets.md gives the recipe, and says what has not been run.
extends: grids/paper.yaml  # 300 points of il and 240 of q for each seed: remove it to train one of each
study: iwslt14_de_en
seeds: [1, 2, 3]

corpus:
  source: de
  target: en
  folder: null  # a folder that holds de-en.tgz, to use in place of the download
  train:
    - &archive
      url: https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz
      sha256: unchecked  # none is published; the download logs the one that it finds
      member: de-en/train.tags.de-en.de
    - {<<: *archive, member: de-en/train.tags.de-en.en}
  hold_out: {valid_every: 23}
  test:
    - - &test {<<: *archive, replace: {"’": "'"}, member: de-en/IWSLT14.TED.dev2010.de-en.de.xml}
      - {<<: *test, member: de-en/IWSLT14.TED.dev2010.de-en.en.xml}
    - - {<<: *test, member: de-en/IWSLT14.TEDX.dev2012.de-en.de.xml}
      - {<<: *test, member: de-en/IWSLT14.TEDX.dev2012.de-en.en.xml}
    - - {<<: *test, member: de-en/IWSLT14.TED.tst2010.de-en.de.xml}
      - {<<: *test, member: de-en/IWSLT14.TED.tst2010.de-en.en.xml}
    - - {<<: *test, member: de-en/IWSLT14.TED.tst2011.de-en.de.xml}
      - {<<: *test, member: de-en/IWSLT14.TED.tst2011.de-en.en.xml}
    - - {<<: *test, member: de-en/IWSLT14.TED.tst2012.de-en.de.xml}
      - {<<: *test, member: de-en/IWSLT14.TED.tst2012.de-en.en.xml}

cleaning:
  max_words: 175
  max_word_ratio: 1.5
  max_length: 400  # subwords: room for 175 words, since the recipe has no such limit
  remove_held_out: false  # as in the recipe; the report counts the pairs that this keeps

subwords:
  algorithm: subword_nmt
  size: 10000  # merges
  joint_dictionary: false
  moses: {lowercase: true}

model:
  width: 512
  heads: 4
  feed_forward: 1024
  encoder_layers: 6
  decoder_layers: 6
  tied_embeddings: output

training:
  learning_rate: 5e-4
  batch_tokens: 4096
  dropout: 0.3

search:
  baseline_beam: 5

rerank:  # the paper's tuning chose 0.9 and 100
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
  beam: [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]

pseudo_corpus:
  precision: auto  # the device's fastest. Tuning and test sets stay in fp32
  shards: 8

bleu: {lowercase: true, chrf_lowercase: true, ter_normalised: true}  # TEDX dev2012 is tokenised already

evaluation: {published: iwslt14_de_en, bucket_width: 20}
