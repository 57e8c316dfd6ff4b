"""Add a language model's scores to stored n-best lists, so that it needs no search of its own."""

from dataclasses import replace
from pathlib import Path

from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.models import Model
from amortized_nmt.pseudo.chunks import finish_chunks
from amortized_nmt.stored.nbest import pack_chunk, read_header, read_nbest, write_nbest
from amortized_nmt.stored.resume import fingerprint, run_resumably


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
