# ATiSE on ICEWS14. It learns its rare entities slowly, so the first stage is short.
dataset: icews14
model:
  name: atise
  backoff: false # The published models have no back-off.
  dim: 500
  sharpness: 0.2
  frequency: 0.5
  init_scale: 0.005
  penalty: 0.05
  frequency_rate: 12
  variance_rate: 0.45
  relation_rate: 0.2
train:
  epochs: 16
  learning_rate: 0.06
  negatives: 256
  answer_correction: 0.7
curriculum:
  buckets: 2
  difficulty: core
  growth: 8
