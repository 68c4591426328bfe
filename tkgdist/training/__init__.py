"""The trainer, with its sampler, batches, loss, optimizer and distributed context."""
