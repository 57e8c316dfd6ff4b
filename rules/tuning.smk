"""Choose γ and the beam width, and say which search each system reads."""


checkpoint tune_reranking:
    """Try every γ on the validation lists of every beam width and seed."""
    input:
        nbest=[
            NBEST.format(seed=seed, part="valid", decoder=BSR, beam=beam)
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
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "tune", stamp=GAMMA_STAMP),
    params:
        seeds=SEEDS,
        beams=STUDY.rerank.beam,
        gammas=STUDY.rerank.gamma,
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
        # A further param would have every study without a language model tune again.
        **({"lm_weights": json.dumps(LM.weight)} if LM else {}),
    shell:
        job(
            "tune",
            "--nbest {input.nbest:q} --references {input.references:q} --subwords {input.subwords:q}"
            " --seeds {params.seeds} --beams {params.beams} --gammas {params.gammas} --bleu {params.bleu:q}"
            " --grid {output.grid:q} --tuned {output.tuned:q} --stamp {resources.stamp}",
            f" --lm-weights {' '.join(map(str, LM.weight))}" if LM else "",
        )
