"""Choose γ and the beam width, and say which search each system reads."""

from amortized_nmt.stored.tuned import read_tuned

TUNED = f"{RESULTS}/tuned.json"
TUNING_GRID = f"{RESULTS}/tuning.tsv"


checkpoint tune_reranking:
    """Try every γ on the validation lists of every beam width and seed."""
    input:
        nbest=[
            NBEST.format(seed=seed, part="valid", decoder="bsr", beam=beam)
            for seed, beam in product(SEEDS, STUDY.rerank.beam)
        ],
        references=text("valid")[1],
        subwords=SUBWORDS,
    output:
        tuned=TUNED,
        grid=TUNING_GRID,
    log:
        f"{LOGS}/tune.log",
    benchmark:
        f"{BENCHMARKS}/tune.tsv"
    params:
        seeds=SEEDS,
        beams=STUDY.rerank.beam,
        gammas=STUDY.rerank.gamma,
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
    shell:
        job(
            "tune",
            "--nbest {input.nbest:q} --references {input.references:q} --subwords {input.subwords:q}"
            " --seeds {params.seeds} --beams {params.beams} --gammas {params.gammas} --bleu {params.bleu:q}"
            " --grid {output.grid:q} --tuned {output.tuned:q}",
        )


def tuned_beam():
    # With one width there is nothing to wait for, and a dry run can list every job.
    if len(STUDY.rerank.beam) == 1:
        return STUDY.rerank.beam[0]
    return read_tuned(Path(checkpoints.tune_reranking.get().output.tuned)).beam


def search_of(name):
    """The wildcards `decoder` and `beam` of a system's search."""
    system = system_named(name)
    if system.method == "refine":
        return {"decoder": f"{system.model}.p{system.passes or STUDY.nat.passes}", "beam": STUDY.nat.length_beam}
    if system.method == "bsr":
        return {"decoder": "bsr", "beam": tuned_beam()}
    return {"decoder": system.model, "beam": STUDY.search.baseline_beam if system.method == "beam" else 1}


def tuned_if_reranked(wildcards):
    return [TUNED] if system_named(wildcards.system).method == "bsr" else []
