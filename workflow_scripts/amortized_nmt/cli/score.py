"""`amortized-nmt score`."""

import tempfile
from pathlib import Path

from amortized_nmt.corpus.reading import read_lines_or_segments
from amortized_nmt.corpus.text import ENCODING_FLAG, chunks, read_pairs, writing_pairs
from amortized_nmt.evaluation.metrics import REWARD_PARTS
from amortized_nmt.evaluation.rewards import with_all_rewards
from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.models import Model
from amortized_nmt.progress import Progress

_CHUNK_PAIRS = 5000


def score(
    forward: Path,
    reverse: Path,
    lm: Path | None,
    sources: Path,
    translations: Path,
    device: str,
    encoding: str,
) -> None:
    forward_model = Model(forward, device)
    reverse_model = forward_model.open_reverse(reverse)
    language, parts = LanguageTerm(lm, forward_model) if lm else None, 3 if lm else 2
    with tempfile.TemporaryDirectory() as scratch:
        # Misaligned files must fail before any score is printed, and a pipe can be read only once.
        copies, total = (Path(scratch, "sources"), Path(scratch, "translations")), 0
        with writing_pairs(*copies) as write:
            for pair in read_lines_or_segments([sources, translations], encoding, ENCODING_FLAG):
                write(pair)
                total += 1
        progress = Progress("sentences", total)
        print(*REWARD_PARTS[:parts], sep="\t")
        for pairs in chunks(read_pairs(*copies), _CHUNK_PAIRS):
            left, right = zip(*pairs, strict=True)
            source_tokens = forward_model.encode_sources(left, str(sources), progress.done + 1)
            target_tokens = forward_model.encode_translations(right, str(translations), progress.done + 1)
            for each in with_all_rewards(
                forward_model, reverse_model, language, source_tokens, target_tokens
            ):
                print(*(f"{term:.6f}" for term in each[1 : 1 + parts]), sep="\t")
            progress.advance(len(pairs))
