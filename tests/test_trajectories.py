import os

import pytest

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.models import Model
from amortized_nmt.pseudo.trajectories import gather_trajectories, make_trajectories
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.ensemble import ensemble_beam_search
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.stored.trajectories import TrajectoryFile
from amortized_nmt.tokens import EOS, best_candidate
from school import GAMMA, PAIRS, WIDE_BEAM
from stock_fairseq import StockModel


def outputs_in(path):
    file = TrajectoryFile(path)
    assert all(file[row]["token"][-1] == EOS for row in range(len(file)))
    return [file[row]["token"][:-1].tolist() for row in range(len(file))]


@pytest.fixture(scope="module")
def training_sources(school, forward):
    return forward.encode_sources(read_lines(school.texts[0]), "train")


def test_each_kind_holds_the_outputs_that_it_names(school, forward, reverse, training_sources):
    found = {kind: outputs_in(path) for kind, path in school.stored.items()}
    best = {
        width: [each[0].tokens for each in beam_search(forward.network, training_sources, width)]
        for width in range(1, 11)
    }
    lists = nbest_lists(forward.network, reverse.network, training_sources, WIDE_BEAM)
    assert found["teacher_greedy"] == best[1] != found["teacher_sample"]
    assert found["bsr"] == [best_candidate(each, GAMMA).tokens for each in lists]
    assert list(map(forward.vocabulary.decode, found["references"])) == list(read_lines(school.texts[1]))
    assert all(found["teacher_beam"] != outputs for outputs in best.values())
    for row, output in enumerate(found["teacher_beam"]):
        assert output in [best[width][row] for width in range(2, 11)]
    pairs = zip(lists, found["teacher_wide_beam"], strict=True)
    assert {[each.tokens for each in listed].index(output) for listed, output in pairs} == set(
        range(WIDE_BEAM)
    )


def test_the_two_rewards_are_stored_apart(school, forward, reverse, training_sources):
    for path in school.stored.values():
        file, outputs = TrajectoryFile(path), outputs_in(path)
        there = forced_scores(forward.network, training_sources, outputs)
        back = forced_scores(reverse.network, outputs, training_sources)
        for row in range(PAIRS):
            assert file[row]["forward"].sum() == pytest.approx(there[row], abs=1e-3)
            assert file[row]["reverse"].tolist() == pytest.approx(
                [0] * len(outputs[row]) + [back[row]], abs=1e-3
            )


@pytest.mark.parametrize("kind", ["teacher_sample", "teacher_beam"])
def test_shards_and_chunks_change_no_draw(school, tmp_path, kind):
    lines, shards = list(read_lines(school.texts[0])), []
    for number, part in enumerate([lines[:47], [], lines[47:]]):
        write_lines(tmp_path / "shard.txt", part)
        shards.append(tmp_path / f"{number}.steps")
        inputs = kind, tmp_path / "shard.txt", school.teachers, []
        make_trajectories(*inputs, 1, tmp_path / "state", shards[-1], "cpu", chunk_sentences=30)
    gather_trajectories(shards, school.texts[0], tmp_path / "all.steps")
    assert outputs_in(tmp_path / "all.steps") == outputs_in(school.stored[kind])
    with pytest.raises(UserError, match=r"120 lines, but .* hold 47"):
        gather_trajectories(shards[:2], school.texts[0], tmp_path / "short.steps")


def test_an_ensemble_searches_as_stock_fairseqs_does(corpus, forward, sources, tmp_path):
    partner = Model(corpus.train(tmp_path / "partner", seed=2, max_updates=100), "cpu")
    stock = StockModel(forward.folder)
    stock.models += StockModel(partner.folder).models
    ours = ensemble_beam_search([forward.network, partner.network], sources[:15], 5)
    theirs = stock.generate(sources[:15], 5, batch_sentences=1)
    assert [found[0].tokens for found in ours] == [found[0].tokens for found in theirs]
    assert [found[0].forward for found in ours] == pytest.approx(
        [found[0].forward for found in theirs], abs=1e-3
    )


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5], lambda data: b"", lambda data: data.replace(b", 1", b", 2", 1)]
)
def test_a_damaged_or_later_file_is_named(school, tmp_path, damage):
    (tmp_path / "odd.steps").write_bytes(damage(school.stored["bsr"].read_bytes()))
    with pytest.raises(UserError, match=r"odd\.steps is damaged or from a later release"):
        TrajectoryFile(tmp_path / "odd.steps")


def test_a_shard_is_under_the_memory_budget(school, forward, reverse, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    given = "teacher_wide_beam", school.texts[0], [forward.folder, reverse.folder], [school.nbest], 1
    with pytest.raises(UserError, match=f"100 MiB is too small.* {2000 * WIDE_BEAM:,} candidates"):
        make_trajectories(*given, tmp_path / "state", tmp_path / "steps", "cpu", memory_mb=100)
    assert int(os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"]) < 100
