"""What the study will cost, from a timed sample."""


rule time_sample:
    """Time a few updates and searches of an untrained model, on the device that the study will use."""
    input:
        data=BINARY,
        train=text("train"),
        held_out=[path for split in SPLITS for path in text(split)],
        subwords=SUBWORDS,
        monolingual=[MONOLINGUAL] * HAS_MONOLINGUAL,
    output:
        ESTIMATE,
    log:
        f"{LOGS}/estimate.log",
    conda:
        ENVIRONMENT
    threads: undisturbed_threads
    resources:
        **needs("sample", "estimate", device=RESOURCES.device),
    params:
        study=lambda _: packed(STUDY),
        # A new timing for each run, which may be on another device.
        asked=lambda _: STARTED,
    shell:
        job(
            "estimate",
            "--settings {params.study:q} --data {input.data:q} --train {input.train:q}"
            " --held-out {input.held_out:q} --subwords {input.subwords:q} --device {resources.device} --table {output:q}"
            " --monolingual {input.monolingual:q}",
        )


rule estimate:
    """Print the expected device-hours, disk and shard count."""
    input:
        ESTIMATE,
    log:
        f"{LOGS}/show_estimate.log",
    conda:
        ENVIRONMENT
    localrule: True
    shell:
        "cat {input:q}"
