# A batch large enough to keep four GPUs busy. Tune the learning rate for your data.
model:
  name: tntcomplex
train:
  batch_size: 16384
  negatives: all
resources:
  device: gpu
  workers: 4
