"""`amortized-nmt translate`."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from amortized_nmt.corpus.text import ENCODING_FLAG, chunks, decode_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.tokens import Candidate, best_candidate
from amortized_nmt.translator import Translator

_INPUT = "standard input"
_RERANKING_BEAM = 50
_CHUNK_CANDIDATES = 5000  # enough to sort into good batches, few enough for steady output


def translate(
    model: Path,
    beam: int | None,
    passes: int | None,
    reverse: Path | None,
    gamma: float | None,
    nbest: Path | None,
    precision: str,
    device: str,
    encoding: str,
) -> None:
    if (reverse is None) != (gamma is None):
        raise UserError("--reverse and --gamma go together. A study's tuned γ and beam are in its tuned.json")
    if nbest and (not nbest.parent.is_dir() or (nbest.exists() and not nbest.is_file())):
        raise UserError(f"--nbest: {nbest} should be a plain file, in a folder that exists")
    beam = beam or (_RERANKING_BEAM if reverse else 1)
    translator = Translator([model, reverse] if reverse else [model], beam, device, precision, passes=passes)
    lines = decode_lines(sys.stdin.buffer, _INPUT, encoding, ENCODING_FLAG)
    chunk_size = 1 if sys.stdin.isatty() else max(250, _CHUNK_CANDIDATES // beam)
    progress = Progress("sentences", total=None)
    with publishing_text(nbest) if nbest else nullcontext() as nbest_file:
        for chunk in chunks(lines, chunk_size):
            for candidates in translator.search(chunk, _INPUT, first_line=progress.done + 1):
                sys.stdout.buffer.write(f"{translator.text_of(best_candidate(candidates, gamma))}\n".encode())
                if nbest_file:
                    print(
                        json.dumps(_described(candidates, translator, gamma), ensure_ascii=False),
                        file=nbest_file,
                    )
            sys.stdout.buffer.flush()
            progress.advance(len(chunk))


def _described(
    candidates: list[Candidate], translator: Translator, gamma: float | None
) -> list[dict[str, object]]:
    """The winner first."""
    if gamma is not None:
        candidates = sorted(candidates, key=lambda candidate: -candidate.reward(gamma))
    return [
        {"translation": translator.text_of(candidate), "forward_reward": candidate.forward}
        | ({} if gamma is None else {"reverse_reward": candidate.reverse, "reward": candidate.reward(gamma)})
        for candidate in candidates
    ]
