# The profile behind `--profile slurm`. Partition, account, GPU type, QOS and sizes are settings of the
# study, under `slurm` and `resources`: see docs/cluster.md.
executor: slurm
jobs: 100                 # in the queue at once
local-cores: 2            # for the small steps, on the login node
retries: 5                # each resumes, with more time and memory
keep-going: true          # one job's failure leaves the others their place in the queue
latency-wait: 90          # NFS can hide a new file for a minute
slurm-requeue: true
slurm-status-command: squeue   # sacct hangs on a cluster without accounting
slurm-init-seconds-before-status-checks: 10
slurm-pass-command-as-script: true   # so that the shell does not expand a path again
slurm-jobname-prefix: amortized-nmt
