# The paper's curriculum, with the hyperparameters of icews14/de-simple.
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
  buckets: 3
  difficulty: sphere
  growth: 0.5
  temperature: true
