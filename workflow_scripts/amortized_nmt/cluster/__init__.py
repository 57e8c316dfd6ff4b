"""Where jobs run: SLURM, this machine's GPUs, and the controlling Snakemake. Nothing here imports torch."""
