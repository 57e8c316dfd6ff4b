"""Add scores to stored n-best lists, so that a new γ or a language model needs no new search."""

from dataclasses import replace
from pathlib import Path

from amortized_nmt.corpus.text import count_lines, read_lines
from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.models import Model
from amortized_nmt.pseudo.chunks import finish_chunks
from amortized_nmt.search.pruning import pruned_lists
from amortized_nmt.stored.nbest import pack_chunk, read_header, read_nbest, require_sentences, write_nbest
from amortized_nmt.stored.resume import fingerprint, run_resumably
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.tokens import Candidate
from amortized_nmt.translator import Translator


def add_reverse_scores(
    lists: Path,
    sources: Path,
    models: list[Path],
    tuned: Path,
    state: Path,
    nbest: Path,
    device: str = "auto",
    batch_tokens: int | None = None,
    chunk_sentences: int = 1000,
    memory_mb: int | None = None,
) -> None:
    """Pruned at the tuned γ."""
    header, gamma = read_header(lists), read_tuned(tuned).gamma
    require_sentences([lists], sources, count_lines(sources))
    translator = Translator(models, header.beam, device, header.precision)
    translator.open_tie_breakers(memory_mb, chunk_sentences)
    translator.keep_within(memory_mb, chunk_sentences)
    forward, reverse = translator.forward, translator.reverse
    assert reverse

    def score(chunk: list[tuple[str, list[Candidate]]], first_line: int) -> bytes:
        lines, stored = zip(*chunk, strict=True)
        tokens = forward.encode_sources(lines, str(sources), first_line)
        scored = pruned_lists(reverse.network, tokens, stored, gamma, batch_tokens)
        if translator.tie_breakers:
            scored = translator.tie_breakers.applied_to(tokens, scored, gamma, batch_tokens)
        return pack_chunk(scored)

    def score_all(folder: Path) -> None:
        rows = zip(read_lines(sources), read_nbest(lists, forward.vocabulary.checksum), strict=True)
        packed = finish_chunks(folder, rows, header.sentences, chunk_sentences, score)
        write_nbest(nbest, replace(header, pruned_at=gamma), packed)

    rule = [gamma, "ties in fp32"] if translator.tie_breakers else gamma  # a shard's chunks share one
    run_resumably(state, fingerprint(rule, [lists, sources, *models]), nbest, score_all)


def add_language_scores(
    lists: Path,
    forward: Path,
    language_model: Path,
    state: Path,
    nbest: Path,
    device: str = "auto",
    chunk_sentences: int = 1000,
) -> None:
    header = read_header(lists)
    term = LanguageTerm(language_model, Model(forward, device, header.precision))

    def score_all(folder: Path) -> None:
        stored = read_nbest(lists, term.forward.vocabulary.checksum)
        packed = finish_chunks(
            folder,
            stored,
            header.sentences,
            chunk_sentences,
            lambda chunk, _: pack_chunk(term.added_to(chunk)),
        )
        write_nbest(nbest, replace(header, language_model=True), packed)

    run_resumably(state, fingerprint(None, [lists, language_model]), nbest, score_all)
