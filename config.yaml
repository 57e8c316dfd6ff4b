# The demo study: synthetic German-English, sized for a few minutes on two cores.
# Every setting is here. docs/settings.md gives the default of each.

study: demo                       # results go to results/<study>/
seeds: [1]                        # every model is trained once for each
systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, kd_int8, nat, nat_mlm, nat_mrt]  # what the report compares
external: {}                      # translations from elsewhere, as name: file of the test set

corpus:
  source: de                      # language codes; they name files and choose BLEU's tokeniser
  target: en
  synthetic:                      # generated text; for your own, remove this block and give the files
    train: 6000                   # pairs
    valid: 300
    test: 500
    seed: 1                       # of the generator
    omission: 0.5                 # the chance that a training target leaves out a detail of its source
  # train: [train.de, train.en]   # source and target; one TSV, CSV, JSON Lines, TMX or XLIFF file; or a list of such parts
  # valid: [valid.de, valid.en]   # a file may be {path: ...} or {url: ..., sha256 or md5: ..., name: ...}, with the options
  # test: [test.de, test.en]      # member, format, encoding, columns, header, separator, quoted, translator and replace
  hold_out:                       # how a valid or test set without files is drawn from train
    valid: null                   # pairs; null is a twentieth, up to 2,000
    test: null
    seed: 1
    valid_every: null             # every Nth pair for validation, in place of a draw
  monolingual: []                 # files of more sources, for the pseudo-corpus
  target_monolingual: []          # files of more targets, for the language model
  more_tests: {}                  # further test sets, as name: [source file, target file]
  allow_overlap: []               # those added to a running study that may share sentences with training
  folder: null                    # where relative paths start, and where to look in place of a download
  encoding: utf-8                 # of the corpus files

cleaning:                         # of training pairs only
  max_length: 80                  # subwords on either side
  max_length_ratio: null          # the longer side over the shorter, or null for no limit
  max_words: null                 # on either side; Moses' tokens with subwords.moses
  max_word_ratio: null            # the same ratio, in words
  remove_held_out: true           # drop pairs that share a side with a validation or test set
  drop_duplicates: false          # keep only the first of identical pairs

subwords:                         # one subword model for both languages
  size: 1200
  algorithm: bpe                  # or unigram, both SentencePiece's; or subword_nmt
  character_coverage: 0.9999      # rarer characters are spelt in bytes
  sample_sentences: 2000000       # the most that it is learned from
  joint_dictionary: true          # with subword_nmt, false gives each language its own
  moses: null                     # with subword_nmt: {lowercase, normalise_punctuation, split_hyphens, escape, strip_diacritics}

model:                            # a fairseq transformer, the same for teachers and students
  width: 64
  heads: 4                        # of attention
  feed_forward: 128               # width of the inner layer
  encoder_feed_forward: null      # null is feed_forward
  encoder_layers: 2
  decoder_layers: 2
  pre_norm: true                  # layer norm before each sublayer, not after it
  tied_embeddings: all            # all, output (decoder input and output only) or none
  learned_positions: null         # how many; null is sinusoidal

training:
  learning_rate: 5e-3             # Adam's, at its peak
  schedule: linear                # down to zero at max_updates, or inverse_sqrt
  warmup_updates: 100
  max_updates: 1000
  validate_updates: null          # validate this often, as well as after each epoch
  patience: 10                    # stop after this many validations without a better BLEU
  batch_tokens: 800               # an update
  pass_tokens: 8192               # the most in memory at once; larger batches add up their gradients
  dropout: 0
  label_smoothing: 0.1
  weight_decay: 1e-4
  clip_norm: 1                    # of the gradient; 0 is no clipping
  precision: auto                 # bf16 where the device has it, else fp32; or name one

reverse: null                     # {model, training}: changes to those blocks for the reverse teacher alone

teachers: null                    # {forward: MODEL, reverse: MODEL} trains none, and replaces `model` and `subwords`

polish: false                     # true trains both teachers further; or {consistency, split_share, training}

language_model: false             # true adds its term to the reward; or {folder, model, training, weight}

# Any value under kd, il, q or rl may be a list. Each combination is trained, and the best on validation wins.
kd:
  training: {}                    # changes to `training` for kd and kd_beam
  model: null                     # changes to `model` for them and il; or deep_shallow

il:                               # imitation learning, from kd
  p: 0.5                          # the chance that a batch has the student's own prefixes, not BSR's
  selection: bleu                 # what the kept checkpoint is best at on validation; or reward
  training:                       # the keys of `training` but label_smoothing; nothing is inherited
    learning_rate: 5e-4
    warmup_updates: 20
    max_updates: 200
    validate_updates: 50
    batch_tokens: 800

q:                                # Q learning, from the forward teacher
  form: anchored                  # how logits become values; or dueling, or plain as in the paper
  trace_decay: 0                  # the λ of λ-returns; 0 is the paper's one-step target
  target_updates: 1               # K: the target network is copied this often
  value_updates: 20               # the first updates, which train the value head alone
  value_learning_rate: 1e-3
  shares:                         # where trajectories come from; they sum to 1
    q_sample: 0.05
    q_greedy: 0.05
    teacher_sample: 0
    teacher_greedy: 0.1
    teacher_beam: 0.1             # the best of a beam of 2 to 10
    teacher_wide_beam: 0.3        # any one of a beam of wide_beam
    references: 0
    bsr: 0.4
    ensemble: 0                   # of two forward teachers, so one more is trained
  wide_beam: 10
  round_trajectories: 4000        # join the buffer in each round
  replays: 1                      # a round trains on this many times as many
  buffer_trajectories: 50000      # the oldest are dropped beyond this
  gamma_start: 0.1                # γ rises from here to the tuned value,
  gamma_step: 0.2                 # by this much each time that training has converged:
  convergence_tolerance: 0.02     # the TD error has not fallen by this share
  convergence_patience: 2         # in this many validations
  selection: bleu
  training:
    learning_rate: 1e-3
    warmup_updates: 20
    max_updates: 800
    batch_tokens: 800

q_variants:                       # the systems q_references, q_bsr and q_ensemble
  added_share: 0.2                # of their own kind of trajectory

rl:                               # direct reward training, from the forward teacher
  options: 8                      # tokens compared at each step of its greedy output
  deviations: 16                  # the most options of a sentence that are completed and scored,
  margin: 2                       # among those within this many nats of the chosen token
  clip: 8                         # nats: the most that a completion changes an option's gain
  length_bonus: 0                 # nats for each subword, in training alone
  temperature: 0.5                # of the policy, and the weight of its entropy
  round_sentences: 2000           # new sources in each round
  synthetic_share: 0              # of them, that are synthetic:
  synthetic_kind: recombined      # from real ones; or sampled from the reverse teacher, or mixed
  replays: 2                      # a round trains on this many of the last rounds
  optimiser: adam                 # or soap
  untried_weight: 1               # in the loss, of a step where no option was completed
  embedding_rate: 1               # the embeddings' share of the learning rate
  average_updates: 1              # the student is a running average of the weights over about this many
  rollout_precision: auto         # the device's fastest; or fp32, bf16, fp16 or int8
  selection: guarded              # the best reward at no less than beam's BLEU; or bleu, or reward
  training:
    learning_rate: 1e-3
    warmup_updates: 20
    max_updates: 600
    batch_tokens: 800

nat:                              # the non-autoregressive masked language model
  data: bsr                       # the pseudo-corpus that it learns from; or beam, or references
  model: {}                       # changes to `model`
  training: {max_updates: 2500}   # changes to `training`
  length_weight: 0.1              # of the length head's loss
  validation_passes: 10           # checkpoints are compared at this many, with one length
  passes: 10                      # of the systems; nat_p4 in `systems` is nat at 4
  length_beam: 3                  # lengths decoded for each sentence
  curve_passes: [1, 2, 3, 4, 6, 8, 10]  # of the figure of quality against passes
  mrt:                            # minimum risk training: what every variant starts from
    alpha: 0.5                    # its weight beside the masked loss
    select: multinomial           # how hypotheses are made; or argmax, temperature, top_k, nucleus
    risk: bleu                    # or gleu, chrf++, constant, noisy_channel
    baseline: others              # the other hypotheses' mean; or none, running_mean, critic
    hypotheses: 4                 # K, a sentence
    rollout_passes: 2             # in which they are decoded
    temperature: 0.5              # each for the `select` of its name
    top_k: 10
    top_p: 0.9                    # for nucleus
    risk_scale: 1                 # multiplies the risk
    baseline_decay: 0.9           # of the running mean, an update
    critic_learning_rate: 1e-3
    data: null                    # null is that of pre-training
    selection: last               # the checkpoint to keep; or bleu
    training:                     # the keys of `training`; nothing is inherited
      learning_rate: 5e-4
      warmup_updates: 20
      max_updates: 200
      validate_updates: 50
      batch_tokens: 800
  variants:                       # each is a system nat_<name>, with its changes to `mrt`
    mlm: {alpha: 0}               # the control: the same updates without MRT
    mrt: {}

search:
  baseline_beam: 5                # for the systems beam and kd_beam
  precision: fp32                 # or bf16, fp16 (GPU), int8 (processor) or auto; rewards in tables are always fp32

rerank:                           # one value, or a list to tune on validation BLEU
  gamma: [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]  # the weight of the reverse model
  beam: [5, 10, 20]               # candidates a sentence

pseudo_corpus:
  shards: 2                       # jobs that share the search of the training sources
  monolingual_shards: null        # the same for monolingual ones; null is `shards`
  precision: null                 # of these searches alone; null is search.precision
  prune: true                     # spare the reverse scoring of candidates that cannot win

bleu:
  tokenizer: null                 # sacrebleu's name for one, or null for its choice by target language
  source_tokenizer: null          # the same for the reverse teacher's validation
  lowercase: false
  chrf_lowercase: false
  ter_normalised: false           # splits off punctuation, for references that are tokenised

evaluation:
  bootstrap_samples: 1000         # behind each interval
  speed_sentences: 500            # how many test sentences are timed
  bucket_width: null              # source subwords in each length bucket; null suits the test set
  bleurt: null                    # a checkpoint's name on the hub, or its folder
  comet: null
  published: null                 # shows the paper's figures for iwslt14_de_en, wmt16_ro_en or wmt14_de_en

resources:                        # a change here reruns nothing but timings
  device: auto                    # a GPU if there is one; or cpu, or cuda
  training_devices: 1             # GPUs, or processes on the processor, that share a training job
  jobs_per_gpu: 1                 # without SLURM, this many may share a GPU; timings never do
  training_threads: 1             # a device; two jobs with one thread do more than one job with two
  search_threads: 1
  search_batch_tokens: null       # source tokens × beam in a batch, or null for the device's default
  search_budget_mb: null          # the most memory that a search may take
  chunk_sentences: 1000           # a search saves its progress after this many
  checkpoint_minutes: 10          # training saves this often, and after each validation
  training_memory_mb: 16000       # what a first attempt asks of SLURM: for training, a device,
  training_minutes: 720
  search_memory_mb: 8000          # for a shard or any other search,
  search_minutes: 120
  text_memory_mb: 6000            # and for work on text, such as cleaning
  text_minutes: 60

slurm:                            # for --profile slurm; null is the cluster's default
  partition: null
  cpu_partition: null             # for jobs without a GPU; null is `partition`
  account: null
  qos: null
  gpu_type: null                  # as in --gpus=TYPE:1
  constraint: null                # node features, for jobs with a GPU
  request_gpus: null              # null asks for them unless resources.device is cpu
  most_minutes: null              # a limit besides the partition's, such as that of the QOS
  warning_seconds: 120            # training saves this long before its time limit
