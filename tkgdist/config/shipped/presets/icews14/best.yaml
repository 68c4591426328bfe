# The most accurate configuration for ICEWS14.
dataset: icews14
model:
  name: recurrence
  backoff: false # The published models have no back-off.
train:
  epochs: 4
  batch_size: 256
curriculum:
  buckets: 1
evaluation:
  every: 2
