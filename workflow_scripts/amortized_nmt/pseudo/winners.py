"""From stored n-best lists to one translation a line. No model is needed, so a new γ is cheap."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import count_lines, write_lines, writing_pairs
from amortized_nmt.stored.nbest import pack_chunk, read_header, read_winners, require_sentences, write_nbest
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.tokens import Candidate


def gather(
    nbest: list[Path],
    sources: Path,
    subwords: Path,
    tuned: list[Path],
    text: Path,
    language: str = "",
    ids: Sequence[Path] = (),
) -> None:
    """The winners of all shards, in the order given. Without a `tuned` file, the beam's own first."""
    vocabulary = Vocabulary(subwords, language)
    winners = _winners(nbest, sources, vocabulary, tuned)
    if not ids:
        write_lines(text, (vocabulary.decode(winner.tokens) for winner in winners))
        return
    with writing_pairs(text, ids[0]) as write:
        for winner in winners:
            write((vocabulary.decode(winner.tokens), " ".join(map(str, winner.tokens))))


def select(
    nbest: Path,
    sources: Path,
    subwords: Path,
    tuned: list[Path],
    text: Path,
    tokens: Path,
    language: str = "",
) -> None:
    """A system's translations of a held-out set, as text and as the token ids that rewards are made from."""
    vocabulary = Vocabulary(subwords, language)
    winners = list(_winners([nbest], sources, vocabulary, tuned))
    write_lines(text, (vocabulary.decode(winner.tokens) for winner in winners))
    write_nbest(tokens, replace(read_header(nbest), beam=1), [pack_chunk([[winner] for winner in winners])])


def _winners(
    nbest: list[Path], sources: Path, vocabulary: Vocabulary, tuned: list[Path]
) -> Iterator[Candidate]:
    require_sentences(nbest, sources, count_lines(sources))
    gamma, lm_weight = read_tuned(tuned[0]).weights if tuned else (None, 0)
    for path in nbest:
        yield from read_winners(path, vocabulary.checksum, gamma, lm_weight)
