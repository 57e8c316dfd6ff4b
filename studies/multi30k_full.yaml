# Multi30k with every system, sized for two processor cores.
extends: multi30k.yaml
study: multi30k_full

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, rl_int8, nat, nat_mlm, nat_mrt]

il:
  training: {dropout: 0.1}

q:
  form: anchored

rl:  # about as long as the teachers and the pseudo-corpus take, mostly on synthetic sources
  round_sentences: 20000
  synthetic_share: 0.9
  replays: 1
  optimiser: soap
  temperature: 1
  training: {learning_rate: 1e-3, warmup_updates: 40, max_updates: 1450, patience: 100, batch_tokens: 3072}

nat:
  model: {decoder_layers: 3}
  training: {max_updates: 9000}
  length_beam: 3
  curve_passes: [1, 2, 4, 10]
  mrt:
    baseline: others
    hypotheses: 3
    rollout_passes: 2
    selection: last  # so that both variants have had the same updates
    training: {learning_rate: 2e-4, warmup_updates: 20, max_updates: 200, batch_tokens: 1500}
  variants:
    mlm: {alpha: 0}
    mrt: {}
