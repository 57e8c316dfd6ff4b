# The sweep of minimum risk training on Multi30k: over risks with sampling, and over α with argmax.
extends: multi30k.yaml
study: multi30k_mrt

systems: [greedy, beam, bsr, nat, nat_p1, nat_p4, nat_mlm, nat_constant, nat_bleu, nat_gleu, nat_chrf, nat_channel,
          nat_a25, nat_a50, nat_a75, nat_a100]

nat:
  data: bsr
  model: {decoder_layers: 3}
  training: {max_updates: 9000}
  length_beam: 3
  curve_passes: [1, 2, 3, 4, 5, 6, 8, 10]
  mrt:
    baseline: others
    hypotheses: 3
    rollout_passes: 2
    selection: last  # so that every variant has had the same updates
    training: {learning_rate: 2e-4, warmup_updates: 20, max_updates: 200, batch_tokens: 1500}
  variants:
    mlm: {alpha: 0}
    constant: {risk: constant}
    bleu: {risk: bleu}
    gleu: {risk: gleu}
    chrf: {risk: chrf++}
    channel: {risk: noisy_channel, risk_scale: 0.01}  # −R is in nats, and the others between 0 and 1
    a25: {select: argmax, alpha: 0.25}
    a50: {select: argmax, alpha: 0.5}
    a75: {select: argmax, alpha: 0.75}
    a100: {select: argmax, alpha: 1}
