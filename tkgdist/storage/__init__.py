"""The run directory: paths, file formats, checkpoints, logs and the lock."""
