"""What the translations are like: their similarity, length and repetition, and examples."""

import random
from itertools import product

from amortized_nmt.report import notes
from amortized_nmt.report.cells import score_cell
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table
from amortized_nmt.systems import REFERENCE

BUCKET_MEASURES = {  # title, explanation and format
    "mean_length": ("Mean output length", "Lengths are in subwords.", ".2f"),
    "token_rep": (
        "Token rep",
        "The share of subwords from position 6 on that occur among the 5 before, pooled over sentences.",
        ".2%",
    ),
}
_DRAWN, _LONGEST = 3, 2  # examples of each test set
_MOST_CHARACTERS = 2000


def similarity(results: Results) -> Table | None:
    if not (scores := results.similarity):
        return None
    rows = []
    for split, (number, system) in product(results.splits, enumerate(results.systems)):
        found = [scores.get((split, frozenset([system, other]))) for other in results.systems[:number]]
        cells = ["" if score is None else f"{score:.2f}" for score in found]
        rows += [[split, system, *cells, *[""] * (len(results.systems) - 1 - number)]] * any(cells)
    note = (
        "Corpus BLEU of one system's translations with the other's as references, "
        f"as the mean of both directions. {notes.seeds_note(results)}"
    )
    header = ["set", "system", *results.systems[:-1]]
    return Table(f"BLEU between systems on {results.data_name}", note, header, rows, 2, block=1)


def by_source_length(results: Results, measure: str) -> Table | None:
    """The buckets' bounds are rows, because each test set has its own."""
    if not results.lengths:
        return None
    title, explanation, spec = BUCKET_MEASURES[measure]
    rows = []
    for split, systems in results.lengths.items():
        buckets = next(iter(systems.values()))
        rows.append([split, "source subwords", *(bucket.span for bucket in buckets)])
        rows.append([split, "sentences", *(f"{bucket.sentences:,.0f}" for bucket in buckets)])
        for system, buckets in systems.items():
            values = (getattr(bucket, measure) for bucket in buckets)
            rows.append([split, system, *("" if value is None else format(value, spec) for value in values)])
    note = f"{explanation} {notes.seeds_note(results)} A cell is empty where there is nothing to count."
    header = ["set", "system", *(f"bucket {number + 1}" for number in range(len(buckets)))]
    return Table(f"{title} by source length on {results.data_name}", note, header, rows, 2, block=1)


def habits(results: Results) -> Table | None:
    specs = {"copy_rate": ".2%", "length_ratio": ".3f", "repetition": ".2%"}
    if not any(map(results.has, specs)):
        return None
    rows = []
    for split, system in product(results.splits, results.systems):
        cells = [
            score_cell(results.scores.get((system, split, name)), spec=spec) for name, spec in specs.items()
        ]
        rows += [[split, system, *cells]] * any(cells)
    note = (
        "A model can raise its reverse reward in these three ways. Copy rate is the share of its words "
        "that are in the source and not in the reference. Length ratio is its words over the reference's. "
        "Repetition is the share of words from position 6 on that occur among the 5 before. "
        + notes.intervals_note(results)
    )
    header = ["set", "system", *(name.replace("_", " ") for name in specs)]
    return Table(f"Copying, length and repetition on {results.data_name}", note, header, rows, 2, block=1)


def examples(results: Results) -> Table | None:
    if not results.sentences:
        return None
    seed, rows = results.sentences["seed"], []
    for split, texts in results.sentences["splits"].items():
        lengths = texts["source_subwords"]
        lines = [line for line, source in enumerate(texts["source"]) if source.strip()]
        longest = sorted(lines, key=lambda line: -lengths[line])[:_LONGEST]
        drawn = sorted(random.Random(seed).sample(lines, min(_DRAWN, len(lines))))
        chosen = dict.fromkeys(drawn, "random") | dict.fromkeys(longest, "longest")
        versions = {"source": texts["source"], REFERENCE: texts["reference"], **texts["translations"]}
        for (line, reason), (name, version) in product(chosen.items(), versions.items()):
            rows.append([split, str(line + 1), reason, name, _shortened(version[line])])
    note = (
        f"Of each test set, {_DRAWN} lines drawn at random with the seed {seed}, and the {_LONGEST} longest "
        f"sources in subwords. The translations are those of seed {seed}."
    )
    header = ["set", "line", "choice", "system", "sentence"]
    return Table(f"Examples from {results.data_name}", note, header, rows, 5, block=3, prose=True)


def _shortened(sentence: str) -> str:
    if (rest := len(sentence) - _MOST_CHARACTERS) <= 0:
        return sentence
    return f"{sentence[:_MOST_CHARACTERS]}… [{rest:,} more characters]"
