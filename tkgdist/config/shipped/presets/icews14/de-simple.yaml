# DE-SimplE on ICEWS14. The hyperparameters are tuned for plain training,
# so that `tkgdist compare` has a fair baseline.
dataset: icews14
model:
  name: de-simple
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
  frequency: 0.5
  month_frequency: 3
  static_share: 0.3
  penalty: 0.004
train:
  epochs: 12
  learning_rate: 0.16
  answer_correction: 0.8
  penalty_warmup: 0
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
