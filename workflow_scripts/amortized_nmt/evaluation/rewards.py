"""The rewards of each sentence, in fp32, for any system and for the references."""

from collections.abc import Sequence
from pathlib import Path

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.metrics import REWARD_PARTS
from amortized_nmt.language_term import LanguageTerm, language_term
from amortized_nmt.models import Model
from amortized_nmt.search.scoring import scores_both_ways
from amortized_nmt.stored.nbest import read_nbest, require_sentences
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.tokens import Candidate, Tokens


def both_rewards(
    forward: Model, reverse: Model, sources: Sequence[Tokens], translations: Sequence[Tokens]
) -> list[tuple[float, float]]:
    return scores_both_ways(forward.network, reverse.network, sources, translations)


def with_all_rewards(
    forward: Model,
    reverse: Model,
    language: LanguageTerm | None,
    sources: Sequence[Tokens],
    translations: Sequence[Tokens],
) -> list[Candidate]:
    pairs = zip(translations, both_rewards(forward, reverse, sources, translations), strict=True)
    scored = [Candidate(tokens, *rewards) for tokens, rewards in pairs]
    return language.added_to([scored])[0] if language else scored


def write_rewards(
    teachers: list[Path], sources: Path, translations: list[Path], rewards: list[Path], device: str = "auto"
) -> None:
    """Each of `translations` is a system's stored token ids (`.nbest`), or text.

    An empty source has nothing to translate, so its cells stay empty and it counts in no mean.
    """
    forward, parts = Model(teachers[0], device), len(teachers)
    models = forward, forward.open_reverse(teachers[1]), language_term(teachers, forward)
    source_tokens = forward.encode_sources(read_lines(sources), str(sources))
    for path, output in zip(translations, rewards, strict=True):
        if path.suffix == ".nbest":
            require_sentences([path], sources, len(source_tokens))
            tokens = [winner.tokens for (winner,) in read_nbest(path, forward.vocabulary.checksum)]
        else:
            tokens = forward.encode_translations(read_lines(path), str(path))
        scored = zip(source_tokens, with_all_rewards(*models, source_tokens, tokens), strict=True)
        rows = (each[1 : 1 + parts] if source else [None] * parts for source, each in scored)
        write_tsv(output, REWARD_PARTS[:parts], rows)
