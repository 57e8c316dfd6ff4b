# Two more seeds of the full study's students, at the γ and beam that its validation chose.
extends: multi30k_full.yaml
study: multi30k_students
seeds: [4, 5]

systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl]

rerank:
  gamma: 0.5
  beam: 20

rl:  # a list replaces the block that it extends
  - &plain
    round_sentences: 20000
    synthetic_share: 0.9
    synthetic_kind: sampled
    replays: 1
    optimiser: soap
    temperature: 1
    training: {learning_rate: 1e-3, warmup_updates: 40, max_updates: 1450, patience: 100, batch_tokens: 3072}
  - {<<: *plain, untried_weight: 0.05, embedding_rate: 0.3, average_updates: 150}
