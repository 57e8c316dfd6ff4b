import zipfile
from itertools import chain

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.pseudo.decoding import search_file
from amortized_nmt.pseudo.rescoring import add_reverse_scores
from amortized_nmt.pseudo.shards import scatter, shard_sizes
from amortized_nmt.pseudo.winners import gather
from amortized_nmt.stored.nbest import (
    NbestHeader,
    pack_chunk,
    read_nbest,
    unpack_chunk,
    unpack_winners,
    write_nbest,
)
from amortized_nmt.stored.tuned import Tuned, write_tuned
from amortized_nmt.tokens import Candidate, best_candidate
from amortized_nmt.translator import Translator

BEAM, GAMMA = 6, 0.9


@pytest.fixture
def teachers(forward, reverse):
    return [forward.folder, reverse.folder]


def searched_shards(folder, corpus, teachers, lines, count):
    write_lines(folder / "sources", lines)
    write_tuned(folder / "tuned", Tuned(gamma=GAMMA, beam=BEAM, valid_bleu=0))
    shards = [folder / f"{number}.txt" for number in range(count)]
    scatter(folder / "sources", corpus.subwords, shards)
    for shard in shards:
        search_file(shard, teachers, BEAM, folder / "state", shard.with_suffix(".nbest"), chunk_sentences=7)
    return [shard.with_suffix(".nbest") for shard in shards]


def gathered(folder, corpus, shards):
    gather(shards, folder / "sources", corpus.subwords, [folder / "tuned"], folder / "bsr.txt")
    return list(read_lines(folder / "bsr.txt"))


@pytest.mark.parametrize("count", [1, 3, 12, 30])
def test_the_number_of_shards_changes_nothing(tmp_path, corpus, teachers, lines, count):
    translator = Translator(teachers, BEAM)
    expected = [
        translator.text_of(best_candidate(found, GAMMA)) for found in translator.search(lines[:25], "")
    ]
    assert (
        gathered(tmp_path, corpus, searched_shards(tmp_path, corpus, teachers, lines[:25], count)) == expected
    )


def test_a_missing_or_damaged_shard_gives_no_corpus(tmp_path, corpus, teachers, lines):
    shards = searched_shards(tmp_path, corpus, teachers, lines[:9], 3)
    with pytest.raises(UserError, match=r"sources has 9 lines, but the shards .* hold \d sentences"):
        gathered(tmp_path, corpus, shards[:2])
    whole = shards[2].read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], b"", whole[:middle] + bytes(8) + whole[middle + 8 :]):
        shards[2].write_bytes(damaged)
        with pytest.raises(UserError, match=r"2\.nbest is damaged or incomplete"):
            gathered(tmp_path, corpus, shards)
    assert not (tmp_path / "bsr.txt").exists()


@pytest.mark.parametrize(("second_beam", "searched_again"), [(BEAM, 20), (BEAM + 1, 40)])
def test_a_shard_resumes_only_its_own_chunks(
    tmp_path, corpus, teachers, monkeypatch, second_beam, searched_again
):
    sources, original, searched = corpus.texts["test"][0], Translator.search, []

    def search(self, lines, name, first_line):
        if len(searched) == 20 and len(lines) == 10:
            raise KeyboardInterrupt
        searched.extend(lines)
        return original(self, lines, name, first_line)

    search_file(sources, teachers, second_beam, tmp_path / "state", tmp_path / "whole")
    monkeypatch.setattr(Translator, "search", search)
    with pytest.raises(KeyboardInterrupt):
        search_file(sources, teachers, BEAM, tmp_path / "state", tmp_path / "resumed", chunk_sentences=10)
    assert not (tmp_path / "resumed").exists()
    search_file(sources, teachers, second_beam, tmp_path / "state", tmp_path / "resumed", chunk_sentences=7)
    assert len(searched) == 20 + searched_again
    resumed, whole = (
        [[each.tokens for each in found] for found in read_nbest(tmp_path / name)]
        for name in ("resumed", "whole")
    )
    assert resumed == whole


@given(st.lists(st.integers(1, 250), min_size=1), st.integers(1, 40))
def test_shards_hold_every_line_and_equal_work(work, count):
    sizes = shard_sizes(numpy.array(work), count)
    assert (len(sizes), sum(sizes)) == (count, len(work))
    for shard in numpy.split(numpy.array(work), numpy.cumsum(sizes)[:-1]):
        assert abs(shard.sum() - sum(work) / count) <= max(work)


SCORE = st.floats(-1e4, 0, width=32)


@given(st.data(), st.sampled_from([SCORE, st.none()]), st.sampled_from([SCORE, st.none()]))
def test_lists_are_stored_exactly(data, reverse, language):
    candidate = st.builds(
        Candidate, st.lists(st.integers(0, 999_999)), SCORE, reverse, language, st.booleans()
    )
    lists = data.draw(st.lists(st.lists(candidate, min_size=1, max_size=4), max_size=4))
    assert unpack_chunk(pack_chunk(lists)) == lists


@given(st.data(), st.sampled_from([None, 0, 0.1, 0.5, 1.3]))
def test_winners_are_those_of_whole_lists_ties_included(data, gamma):
    score = st.sampled_from([-1, -1.5, -2]) | SCORE
    candidate = st.builds(
        Candidate,
        st.lists(st.integers(0, 999)),
        score,
        st.none() if gamma is None else score,
        score,
        st.just(False),
    )
    lists = data.draw(st.lists(st.lists(candidate, min_size=1, max_size=6), max_size=5))
    assert unpack_winners(pack_chunk(lists), gamma, 0.3) == [
        best_candidate(each, gamma, 0.3) for each in lists
    ]


def test_pruned_shards_give_the_winners_of_whole_ones_and_serve_no_other_gamma(
    forward, reverse, corpus, tmp_path
):
    sources, models, state = corpus.texts["test"][0], [forward.folder, reverse.folder], tmp_path / "state"
    search_file(sources, models, 10, state, tmp_path / "whole")
    search_file(sources, models[:1], 10, state, tmp_path / "plain")
    for name, gamma in {"low": 0.1, "high": 5}.items():
        write_tuned(tmp_path / name, Tuned(gamma=gamma, beam=10, valid_bleu=0))
    add_reverse_scores(
        tmp_path / "plain", sources, models, tmp_path / "low", state, tmp_path / "pruned", chunk_sentences=7
    )
    whole, pruned = (list(chain.from_iterable(read_nbest(tmp_path / name))) for name in ("whole", "pruned"))
    assert [each[:2] for each in pruned] == [each[:2] for each in whole]
    assert sum(each.partial for each in pruned) > len(pruned) / 2
    for name in ("whole", "pruned"):
        gather([tmp_path / name], sources, corpus.subwords, [tmp_path / "low"], tmp_path / f"{name}.txt")
    assert (tmp_path / "pruned.txt").read_text() == (tmp_path / "whole.txt").read_text()
    with pytest.raises(UserError, match="pruned at another γ than 5"):
        gather([tmp_path / "pruned"], sources, corpus.subwords, [tmp_path / "high"], tmp_path / "wrong.txt")


def test_a_file_must_match_its_header_vocabulary_and_format(tmp_path):
    path = tmp_path / "lists.nbest"
    write_nbest(path, NbestHeader(2, 1, "fp32", "abc"), [pack_chunk([[Candidate([4], -1)]])])
    with pytest.raises(UserError, match="holds 1 of 2 sentences"):
        list(read_nbest(path))
    with pytest.raises(UserError, match="another vocabulary"):
        list(read_nbest(path, "xyz"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", '{"format_version": 99}')
    with pytest.raises(UserError, match="format 99"):
        list(read_nbest(path))
