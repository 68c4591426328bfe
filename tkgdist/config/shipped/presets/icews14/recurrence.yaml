# Recurrence on ICEWS14, in half the time of icews14/best.
dataset: icews14
model:
  name: recurrence
  backoff: false # The published models have no back-off.
train:
  epochs: 2
  batch_size: 256
curriculum:
  buckets: 1
evaluation:
  every: 2
