# DE-DistMult on ICEWS05-15.
dataset: icews05-15
model:
  name: de-distmult
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
  frequency: 0.5
  month_frequency: 3
  static_share: 0.25
  penalty: 0.0025
  dropout: 0.15
train:
  epochs: 4
  learning_rate: 0.18
  batch_size: 1024
  answer_correction: 0.8
  penalty_warmup: 0
  restart_rare: 0 # Reinitialisation does not help plain training at this budget.
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
