# Snakemake reads this by itself. An interrupted job starts again and finds its own resume state.
rerun-incomplete: true
# A rule's text only passes arguments on, so a release that rewords it must not retrain anything.
rerun-triggers: [mtime, params, input]
