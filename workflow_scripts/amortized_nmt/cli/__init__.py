"""Entry points: the `amortized-nmt` command and the jobs of the workflow."""
