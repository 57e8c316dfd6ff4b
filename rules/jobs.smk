"""How a job is called, and what it asks for. What must not cause a rerun travels as resources, not params."""

RESOURCES, SLURM = STUDY.resources, STUDY.slurm
TRAINING_THREADS = RESOURCES.training_threads * RESOURCES.training_devices

# Of each size of job: its GPUs, and a first attempt's megabytes and minutes.
SIZES = {
    "small": (0, 2000, 10),
    "text": (0, RESOURCES.text_memory_mb, RESOURCES.text_minutes),
    "search": (1, RESOURCES.search_memory_mb, RESOURCES.search_minutes),
    "sample": (1, RESOURCES.training_memory_mb, 30),
    "training": (
        RESOURCES.training_devices,
        RESOURCES.training_memory_mb * RESOURCES.training_devices,
        RESOURCES.training_minutes,
    ),
}

TRAINING_ARGUMENTS = (
    " --seed {wildcards.seed} --state {resources.state} --device {resources.device} --devices {resources.devices}"
    " --checkpoint-minutes {resources.checkpoint_minutes} --model {output:q}"
)
SEARCH_ARGUMENTS = (
    "--sources {input.sources:q} --models {input.models:q} --beam {wildcards.beam}"
    " --precision {params.precision} --device {resources.device}"
    " --batch-tokens {resources.batch_tokens} --chunk-sentences {resources.chunk_sentences}"
    " --memory-mb {resources.budget} --state {resources.state} --nbest {output:q}"
)


def job(name, *arguments):
    """With `exec`, no shell stands between a signal and the job."""
    return (
        f"exec {PYTHON} -m amortized_nmt.cli.job {name} --log {{log:q}} --threads {{threads}}"
        " --gpus {resources.gpu} --jobs-per-gpu {resources.jobs_per_gpu}"
        f" --costs {COSTS} --stage {{resources.stage}} {''.join(arguments)}"
    )


def needs(size, stage, **more):
    """A job's resources. `stage` is its row in the table of costs."""
    gpus, memory_mb, minutes = SIZES[size]
    on_gpu_node = gpus and (RESOURCES.device != "cpu" or SLURM.request_gpus)
    gpus *= RESOURCES.device != "cpu" if SLURM.request_gpus is None else SLURM.request_gpus
    partition = SLURM.partition if on_gpu_node else SLURM.cpu_partition or SLURM.partition

    def limits():
        with mistakes_reported():
            return slurm.limits_of(partition) if submits_to_slurm() else slurm.Limits()

    site = {
        "slurm_partition": partition,
        "slurm_account": SLURM.account,
        "qos": SLURM.qos,
        "gpu_model": gpus and SLURM.gpu_type,
        "constraint": on_gpu_node and SLURM.constraint,
    }
    return {
        "gpu": gpus,
        "jobs_per_gpu": str(RESOURCES.jobs_per_gpu),
        "nodes": 1,
        "mem_mb": lambda _, attempt: min(memory_mb * (attempt + 1) // 2, limits().memory_mb),
        "runtime": lambda _, attempt: min(minutes * attempt, limits().minutes, SLURM.most_minutes or minutes * attempt),
        "stage": stage,
        **{name: value for name, value in site.items() if value},
        **more,
    }


def training_needs(job_name="train", **more):
    return needs(
        "training",
        lambda wildcards: "teachers" if wildcards.model in REWARD_MODELS else wildcards.model,
        device=RESOURCES.device,
        devices=str(RESOURCES.training_devices),
        checkpoint_minutes=str(RESOURCES.checkpoint_minutes),
        state=lambda wildcards: f"{STATE}/{job_name}.{'.'.join(value for _, value in sorted(wildcards.items()))}",
        # The warning reaches every process of the job. URG, unlike USR1, is harmless to those around ours.
        slurm_extra=f"--signal=URG@{SLURM.warning_seconds}",
        **more,
    )


def search_needs(stage, state=""):
    """`state` is a pattern of the job's wildcards."""
    return needs(
        "search",
        stage,
        device=RESOURCES.device,
        batch_tokens=str(RESOURCES.search_batch_tokens),
        chunk_sentences=str(RESOURCES.chunk_sentences),
        budget=str(RESOURCES.search_budget_mb),
        state=lambda wildcards: f"{STATE}/{state.format(**wildcards)}",
    )


def stage_of_search(wildcards):
    if wildcards.part not in SPLITS:
        return "pseudo_corpus"
    return "tune" if wildcards.part == "valid" and wildcards.decoder in ("bsr", BSR) else "evaluate"


SEARCH_NEEDS = search_needs(stage_of_search, "search.{decoder}.b{beam}.{part}.seed{seed}")


def undisturbed_threads(_):
    """On one machine a timing claims every core. A cluster gives each job cores of its own."""
    shares_a_machine = workflow.local_exec and not workflow.remote_exec
    return (shares_a_machine and workflow.resource_settings.cores) or RESOURCES.search_threads
