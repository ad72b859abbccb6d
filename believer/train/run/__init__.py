"""A run's life: its folder, checkpoints, budget, scores, logs and signals."""
