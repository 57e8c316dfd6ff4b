"""Run a trained model on token ids. Needs torch and nothing else."""
