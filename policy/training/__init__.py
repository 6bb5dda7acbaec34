"""Training and fine-tuning, from demonstrations to a checkpoint."""
