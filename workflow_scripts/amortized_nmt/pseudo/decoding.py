"""Search a file of sources in chunks, each saved as it is finished."""

from itertools import islice
from pathlib import Path

from amortized_nmt.corpus.text import chunks, count_lines, read_lines
from amortized_nmt.progress import Progress, log
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.nbest import NbestHeader, pack_chunk, write_nbest
from amortized_nmt.stored.resume import fingerprint, resume_state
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
) -> None:
    """Store each line's n-best list. A second model in `models` adds reverse scores."""
    translator = Translator(models, beam, device, precision, batch_tokens)
    model, total = translator.forward, count_lines(sources)
    key = fingerprint([ALGORITHM_VERSION, beam, model.precision], [sources, *models])
    with resume_state(state, key) as folder:
        # A chunk is named after its last line, so a resumed job may use another chunk size.
        ends = sorted(int(file.stem) for file in folder.glob("*.chunk"))
        progress = Progress("sentences", total, done=max(ends, default=0))
        if ends:
            log.info(f"resuming after line {progress.done:,}")
        for lines in chunks(islice(read_lines(sources), progress.done, None), chunk_sentences):
            lists = translator.search(lines, str(sources), first_line=progress.done + 1)
            ends.append(progress.done + len(lines))
            with publishing(folder / f"{ends[-1]}.chunk") as draft:
                draft.write_bytes(pack_chunk(lists))
            progress.advance(len(lines))
        header = NbestHeader(total, beam, model.precision, model.vocabulary.checksum)
        write_nbest(nbest, header, ((folder / f"{end}.chunk").read_bytes() for end in ends))
