# Static DistMult on ICEWS05-15.
dataset: icews05-15
model:
  name: distmult
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
  penalty: 0.0015
  dropout: 0.15
train:
  epochs: 6
  learning_rate: 0.12
  batch_size: 1024
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
