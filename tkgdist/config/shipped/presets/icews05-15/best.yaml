# The most accurate configuration for ICEWS05-15.
dataset: icews05-15
model:
  name: recurrence
  backoff: false # The published models have no back-off.
train:
  epochs: 2
  batch_size: 512
curriculum:
  buckets: 1
evaluation:
  every: 1
