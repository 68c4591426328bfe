# DE-DistMult on ICEWS14.
dataset: icews14
model:
  name: de-distmult
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
  frequency: 0.5
  month_frequency: 3
  static_share: 0.25
  penalty: 0.005
train:
  epochs: 12
  learning_rate: 0.12
  answer_correction: 0.8
  penalty_warmup: 0
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
