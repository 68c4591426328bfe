# TComplEx on ICEWS05-15, at the published small rank and penalties.
dataset: icews05-15
model:
  name: tcomplex
  backoff: false # The published models have no back-off.
  dim: 128
  penalty: 0.001
  time_penalty: 1.0
train:
  epochs: 10
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
