# TNTComplEx on ICEWS14, at the published small rank.
# The hyperparameters are tuned for plain training.
dataset: icews14
model:
  name: tntcomplex
  backoff: false # The published models have no back-off.
  dim: 156
  penalty: 0.007
  time_penalty: 0.01
train:
  epochs: 14
  answer_correction: 0.7
curriculum:
  buckets: 2
  difficulty: core
  growth: 3
