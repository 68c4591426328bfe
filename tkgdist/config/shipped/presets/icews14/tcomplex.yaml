# TComplEx on ICEWS14, at the published small rank and penalties.
dataset: icews14
model:
  name: tcomplex
  backoff: false # The published models have no back-off.
  dim: 156
  penalty: 0.01
  time_penalty: 0.01
train:
  epochs: 20
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
