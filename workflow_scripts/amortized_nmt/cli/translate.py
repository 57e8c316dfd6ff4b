"""`amortized-nmt translate`."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from amortized_nmt.cli.streaming import as_they_come
from amortized_nmt.corpus.text import ENCODING_FLAG, decode_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.tokens import best_candidate
from amortized_nmt.translator import RERANKING_BEAM, Translator, precision_for

_INPUT = "standard input"


def translate(
    model: Path,
    beam: int | None,
    passes: int | None,
    reverse: Path | None,
    gamma: float | None,
    lm: Path | None,
    lm_weight: float | None,
    nbest: Path | None,
    precision: str | None,
    memory_mb: int | None,
    device: str,
    encoding: str,
) -> None:
    if (reverse is None) != (gamma is None):
        raise UserError("--reverse and --gamma go together. A study's tuned γ and beam are in its tuned.json")
    if (lm is None) != (lm_weight is None) or (lm and not reverse):
        raise UserError("--lm and --lm-weight go together, and with --reverse")
    if nbest and (not nbest.parent.is_dir() or (nbest.exists() and not nbest.is_file())):
        raise UserError(f"--nbest: {nbest} should be a plain file, in a folder that exists")
    beam = beam or (RERANKING_BEAM if reverse else 1)
    precision = precision_for(model, precision)
    translator = Translator(list(filter(None, [model, reverse, lm])), beam, device, precision, passes=passes)
    translator.open_tie_breakers(memory_mb, translator.chunk_size)
    translator.keep_within(memory_mb, translator.chunk_size)
    # A stream of its own, since Python cannot exit while a thread is waiting on sys.stdin.
    stream = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    batches = as_they_come(decode_lines(stream, _INPUT, encoding, ENCODING_FLAG), translator.chunk_size)
    progress = Progress("sentences", total=None)
    with publishing_text(nbest.resolve()) if nbest else nullcontext() as nbest_file:
        for batch in batches:
            for candidates in translator.search(batch, _INPUT, progress.done + 1, gamma, prune=not nbest):
                winner = best_candidate(candidates, gamma, lm_weight or 0)
                sys.stdout.buffer.write(f"{translator.text_of(winner)}\n".encode())
                if nbest_file:
                    listed = translator.ranked(candidates, gamma, lm_weight or 0)
                    rows = [
                        {name: each for name, each in row._asdict().items() if each is not None}
                        for row in listed
                    ]
                    print(json.dumps(rows, ensure_ascii=False), file=nbest_file)
            sys.stdout.buffer.flush()
            progress.advance(len(batch))
