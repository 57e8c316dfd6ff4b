"""A non-autoregressive model's translations of one file, at each of several numbers of passes."""

from pathlib import Path

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.models import Model
from amortized_nmt.progress import Progress
from amortized_nmt.search.refinement import refine
from amortized_nmt.stored.atomic import write_json


def decode_at_passes(
    model: Path,
    sources: Path,
    passes: list[int],
    length_beam: int,
    translations: Path,
    precision: str = "fp32",
    device: str = "auto",
    batch_tokens: int | None = None,
) -> None:
    """Each is a decoding of its own: how much is masked again depends on how many passes there will be."""
    opened, progress = Model(model, device, precision, any_kind=True), Progress("passes", sum(passes))
    tokens, by_passes = opened.encode_sources(read_lines(sources), str(sources)), {}
    for count in passes:
        found = refine(opened.network, tokens, count, length_beam, batch_tokens)
        by_passes[count] = [opened.vocabulary.decode(each.candidates[0].tokens) for each in found]
        progress.advance(count)
    write_json(translations, by_passes)
