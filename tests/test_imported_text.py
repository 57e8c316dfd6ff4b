"""An imported model segments text as its own training text was."""

import io
from collections import Counter

import pytest
import sentencepiece
from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE, read_vocabulary
from subword_nmt.learn_bpe import learn_bpe

from amortized_nmt.corpus.dictionaries import DictionaryCodec, write_dictionaries
from amortized_nmt.corpus.segmenters import Merges, SentencePieces
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.importing.vocabulary import allowed_pieces, moses_for, read_dictionary
from amortized_nmt.stored.model_folder import VOCABULARY, writes_lower_case

QUOTED = [f'"It\'s {word}," she said, "isn\'t it?"' for word in ("fine", "late", "cold", "over")] * 20


def counted(path, segmented):
    counts = Counter(" ".join(segmented).split())
    write_lines(path, (f"{piece} {count}" for piece, count in counts.most_common()))
    return path


def sentence_pieces(lines):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    segmenter = SentencePieces(model.getvalue())
    return segmenter, sorted({piece for line in lines for piece in segmenter.split(line)})


def test_a_filter_of_bpes_pieces_is_suspected_and_applied(corpus, tmp_path, caplog):
    lines, codes = [*read_lines(corpus.texts["train"][0]), "ÿ"], io.StringIO()
    learn_bpe(lines, codes, 400)
    plain = counted(tmp_path / "plain", map(BPE(codes).segment, lines))
    with plain.open(encoding="utf-8") as file:
        theirs = list(map(BPE(codes, vocab=read_vocabulary(file, 40)).segment, lines))
    assert theirs != list(map(BPE(codes).segment, lines))
    dictionary, merges = counted(tmp_path / "filtered", theirs), Merges(codes.getvalue().encode())
    for file in (plain, dictionary):
        assert allowed_pieces([], 0, [file], merges) == []
        assert ("add --bpe-vocabulary" in caplog.text) == (file is dictionary)
    allowed = {"de": allowed_pieces([plain], 40, [dictionary], merges)[0]}
    write_dictionaries(
        tmp_path / VOCABULARY, merges, None, {"de": read_dictionary(dictionary)}, allowed=allowed
    )
    assert [
        " ".join(DictionaryCodec(tmp_path / VOCABULARY, "de").segment(line)) for line in lines[:50]
    ] == theirs[:50]


def test_lower_casing_needs_no_moses(tmp_path):
    segmenter, pieces = sentence_pieces([line.lower() for line in QUOTED])
    assert moses_for(pieces, segmenter, None, True, False) is None
    write_dictionaries(tmp_path / VOCABULARY, segmenter, None, {"en": pieces}, lowercase=True)
    assert DictionaryCodec(tmp_path / VOCABULARY, "en").segment(QUOTED[0]) == segmenter.split(
        QUOTED[0].lower()
    )
    assert writes_lower_case(tmp_path)


def test_escapes_that_sentencepiece_has_split_are_asked_about_and_undone(tmp_path):
    tokenised = [MosesTokenizer("en").tokenize(line, return_str=True) for line in QUOTED]
    segmenter, pieces = sentence_pieces(tokenised)
    with pytest.raises(UserError, match="Add --moses"):
        moses_for(pieces, segmenter, None, False, False)
    moses = moses_for(pieces, segmenter, True, False, False)
    write_dictionaries(tmp_path / VOCABULARY, segmenter, moses, {"en": pieces})
    codec = DictionaryCodec(tmp_path / VOCABULARY, "en")
    assert codec.segment(QUOTED[0]) == segmenter.split(tokenised[0])
    assert codec.decode(codec.encode(QUOTED[0])) == QUOTED[0]
