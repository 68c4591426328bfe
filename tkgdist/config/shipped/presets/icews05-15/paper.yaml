# The paper's curriculum, with the hyperparameters of icews05-15/de-simple.
dataset: icews05-15
model:
  name: de-simple
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
  frequency: 0.5
  month_frequency: 3
  static_share: 0.3
  penalty: 0.0015
  dropout: 0.15
train:
  epochs: 4
  learning_rate: 0.18
  batch_size: 1024
  answer_correction: 0.8
  penalty_warmup: 0
  restart_rare: 0 # Reinitialisation does not help plain training at this budget.
curriculum:
  buckets: 3
  difficulty: sphere
  growth: 0.5
  temperature: true
