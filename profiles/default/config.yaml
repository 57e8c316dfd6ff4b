# Snakemake reads this by itself. An interrupted job starts again and finds its own resume state.
rerun-incomplete: true
