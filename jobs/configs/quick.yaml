# A short run, to see that a cluster works.
train:
  epochs: 3
