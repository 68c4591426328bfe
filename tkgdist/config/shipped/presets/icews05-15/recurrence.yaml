# Recurrence on ICEWS05-15, in half the time of icews05-15/best.
dataset: icews05-15
model:
  name: recurrence
  backoff: false # The published models have no back-off.
train:
  epochs: 1
  batch_size: 512
curriculum:
  buckets: 1
evaluation:
  every: 1
