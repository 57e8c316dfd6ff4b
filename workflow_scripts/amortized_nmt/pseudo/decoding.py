"""Search a file of sources, and store its n-best lists."""

from pathlib import Path

from amortized_nmt.corpus.text import count_lines, read_lines
from amortized_nmt.models import Model
from amortized_nmt.pseudo.chunks import finish_chunks
from amortized_nmt.stored.nbest import NbestHeader, pack_chunk, write_nbest
from amortized_nmt.stored.resume import fingerprint, run_resumably
from amortized_nmt.translator import Translator

ALGORITHM_VERSION = 1
"""Raise it when chunks from the earlier code must not be resumed."""


def search_file(
    sources: Path,
    models: list[Path],
    beam: int,
    state: Path,
    nbest: Path,
    precision: str = "fp32",
    device: str = "auto",
    batch_tokens: int | None = None,
    chunk_sentences: int = 1000,
    passes: int | None = None,
    memory_mb: int | None = None,
) -> None:
    """Store each line's n-best list. A second model in `models` adds reverse scores."""
    translator = Translator(models, beam, device, precision, batch_tokens, passes)
    if isinstance(translator.forward, Model):  # an export's memory is CTranslate2's to manage
        translator.keep_within(memory_mb, chunk_sentences)
    model, total = translator.forward, count_lines(sources)
    key = fingerprint(
        [ALGORITHM_VERSION, beam, model.precision, *([passes] if passes else [])], [sources, *models]
    )

    def search(lines: list[str], first_line: int) -> bytes:
        return pack_chunk(translator.search(lines, str(sources), first_line))

    def search_all(folder: Path) -> None:
        packed = finish_chunks(folder, read_lines(sources), total, chunk_sentences, search)
        header = NbestHeader(total, beam, model.precision, model.vocabulary.checksum, len(models) > 2)
        write_nbest(nbest, header, packed)

    run_resumably(state, key, nbest, search_all)
