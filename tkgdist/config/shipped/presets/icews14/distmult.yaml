# Static DistMult on ICEWS14.
dataset: icews14
model:
  name: distmult
  backoff: false # The published models have no back-off.
  dim: 100
  reciprocal: true
train:
  epochs: 20
  learning_rate: 0.12
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
