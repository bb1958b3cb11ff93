"""Settings, loading, the training loop, checkpoints, prediction and evaluation."""
