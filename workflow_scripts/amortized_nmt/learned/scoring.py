"""A learned metric's score for every line of several systems' translations."""

import math
from pathlib import Path

from amortized_nmt.corpus.text import read_pairs
from amortized_nmt.errors import ExpectedError
from amortized_nmt.learned.checkpoints import read_record
from amortized_nmt.learned.launch import ask_worker
from amortized_nmt.learned.record import Metric, Triple
from amortized_nmt.stored.tables import write_tsv


def score_translations(
    metric: Metric,
    record: Path,
    sources: Path,
    references: Path,
    translations: list[Path],
    scores: list[Path],
    device: str = "auto",
    lowercase: bool = False,
) -> None:
    """Writes a file of `scores` for each of `translations`, on the library's own scale."""
    pairs = list(read_pairs(sources, references))
    systems = {
        output: (file, _read_triples(pairs, references, file, lowercase))
        for file, output in zip(translations, scores, strict=True)
    }
    checkpoint = read_record(metric, record).model_dump(mode="json")
    distinct = list(dict.fromkeys(triple for _, triples in systems.values() for triple in triples))
    values = ask_worker("score", checkpoint=checkpoint, triples=distinct, device=device) if distinct else []
    score_of = dict(zip(distinct, map(float, values), strict=True))
    for file, triples in systems.values():
        for number, triple in enumerate(triples, 1):
            if not math.isfinite(score_of[triple]):
                raise ExpectedError(f"{metric} gives the score {score_of[triple]} to {file}, line {number}")
    for output, (_, triples) in systems.items():
        write_tsv(output, ["score"], ([score_of[triple]] for triple in triples))


def _read_triples(
    pairs: list[tuple[str, str]], references: Path, translations: Path, lowercase: bool
) -> list[Triple]:
    lines = [line for line, _ in read_pairs(translations, references)]
    case = str.lower if lowercase else str
    return [
        Triple(source, case(line), case(reference))
        for (source, reference), line in zip(pairs, lines, strict=True)
    ]
