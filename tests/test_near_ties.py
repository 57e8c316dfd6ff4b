"""Shards, the command and the Python interface all let fp32 decide int8's near ties."""

import json
import re
from itertools import combinations

import pytest
import torch

import amortized_nmt
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.pseudo import rescoring
from amortized_nmt.pseudo.decoding import search_file
from amortized_nmt.pseudo.rescoring import add_reverse_scores
from amortized_nmt.pseudo.winners import gather
from amortized_nmt.search import memory
from amortized_nmt.search.network import Network
from amortized_nmt.search.ties import near_ties
from amortized_nmt.stored.tuned import Tuned, write_tuned
from amortized_nmt.tokens import best_candidate
from amortized_nmt.translator import Translator
from builds import NEEDS_KERNELS
from random_models import Form, random_weights
from tiny import command

pytestmark = NEEDS_KERNELS
BEAM = 6


@pytest.fixture(scope="module")
def tie(forward, reverse, corpus):
    """A line and a γ at which int8 by itself prefers one translation and fp32 another, and those two."""
    rough = Translator([forward.folder, reverse.folder], BEAM, precision="int8")
    lines = list(read_lines(corpus.texts["test"][0]))
    for line, source, own in zip(
        lines, forward.encode_sources(lines, ""), rough.search(lines, ""), strict=True
    ):
        exact = both_rewards(forward, reverse, [source] * len(own), [each.tokens for each in own])
        for one, other in combinations(range(len(own)), 2):
            # The γ at which their rewards cross, in each precision.
            crossings = [
                (scores[one][0] - scores[other][0]) / (scores[other][1] - scores[one][1])
                for scores in ([each[1:3] for each in own], exact)
            ]
            gamma = sum(crossings) / 2
            if 0 < gamma < 9 and abs(crossings[0] - crossings[1]) > 1e-3:
                best = max(range(len(own)), key=lambda at: exact[at][0] + gamma * exact[at][1])
                leader = best_candidate(own, gamma)
                if best in near_ties(source, own, gamma)[1:]:
                    return line, gamma, rough.text_of(leader), rough.text_of(own[best])
    pytest.fail("these models have no such tie")


def translate(forward, reverse, tie, *words):
    given = "--reverse", reverse.folder, "--gamma", tie[1], "--beam", BEAM, "--precision", "int8", *words
    return command("amortized-nmt", "translate", forward.folder, *given, stdin=tie[0].encode())


def test_a_pruned_shard(forward, reverse, corpus, tie, tmp_path):
    (line, gamma, rough, exact), models = tie, [forward.folder, reverse.folder]
    sources, tuned, state = tmp_path / "sources", tmp_path / "tuned", tmp_path / "state"
    write_lines(sources, [line])
    write_tuned(tuned, Tuned(gamma=gamma, beam=BEAM, valid_bleu=0))
    search_file(sources, models, BEAM, state, tmp_path / "whole", "int8")
    search_file(sources, models[:1], BEAM, state, tmp_path / "plain", "int8")
    add_reverse_scores(tmp_path / "plain", sources, models, tuned, state, tmp_path / "pruned")
    for name, expected in {"whole": rough, "pruned": exact}.items():
        gather([tmp_path / name], sources, corpus.subwords, [tuned], tmp_path / "winners")
        assert list(read_lines(tmp_path / "winners")) == [expected]
    assert rough != exact


def test_python(forward, reverse, tie):
    line, gamma, _, exact = tie
    loaded = amortized_nmt.load(forward.folder, reverse.folder, precision="int8")
    assert loaded.translate([line], BEAM, gamma) == [exact]


def test_the_command_with_every_score(forward, reverse, tie, tmp_path):
    assert translate(forward, reverse, tie, "--nbest", tmp_path / "lists").stdout == f"{tie[3]}\n"
    assert json.loads((tmp_path / "lists").read_text())[0]["translation"] == tie[3]


def test_a_budget_without_room_for_fp32_still_runs_and_names_one_with_room(
    forward, reverse, tie, monkeypatch, caplog
):
    line, gamma, rough, exact = tie
    monkeypatch.setattr(memory, "peak_memory", lambda: 2**30 - 1)
    monkeypatch.setattr(memory, "_SMALL_CACHES", {})

    def winner_under(budget):
        translator = Translator([forward.folder, reverse.folder], BEAM, precision="int8")
        translator.open_tie_breakers(budget, 0)
        translator.keep_within(budget, 0)
        assert all(each.spare_bytes < 2**27 for each in translator.tie_breakers or ())
        return translator.text_of(best_candidate(translator.search([line], "", gamma=gamma)[0], gamma))

    with pytest.raises(UserError, match="too small"):
        winner_under(1024)
    assert not caplog.text
    assert winner_under(1024 + 96) == rough  # the least that int8 alone is allowed
    named = re.search(r"no room for the models in fp32.* at least ([\d,]+)", caplog.text)[1]
    assert winner_under(int(named.replace(",", ""))) == exact


def test_the_command_under_a_budget(forward, reverse, tie):
    done = translate(forward, reverse, tie, "--memory-mb", 2000)
    assert (done.stdout, "warning" in done.stderr) == (f"{tie[3]}\n", False)


def test_the_room_that_is_asked_for_is_that_of_the_fp32_networks_tensors():
    form = Form(source_words=900, target_words=700, width=128, heads=4, feed_forward=320, layers=3)
    weights = random_weights(form, 0)
    held = sum(each.nbytes for each in weights.values()) + weights["decoder.output_projection.weight"].nbytes
    estimate = memory._LOADING_WASTE * memory._fp32_bytes(Network(weights, 4, False, dtype=torch.int8))
    assert 1.1 * held < estimate < 1.4 * held


def test_a_reward_with_a_language_model_keeps_its_third_term(forward, reverse, language_model, tie):
    translator = Translator([forward.folder, reverse.folder, language_model.folder], BEAM, precision="int8")
    translator.open_tie_breakers()
    assert translator.search([tie[0]], "", gamma=tie[1])[0][0].language < 0


def test_chunks_are_not_resumed_under_another_rule_for_ties(forward, reverse, tie, tmp_path, monkeypatch):
    sources, tuned, models, keys = (
        tmp_path / "sources",
        tmp_path / "tuned",
        [forward.folder, reverse.folder],
        [],
    )
    write_lines(sources, [tie[0]])
    write_tuned(tuned, Tuned(gamma=tie[1], beam=BEAM, valid_bleu=0))
    search_file(sources, models[:1], BEAM, tmp_path / "state", tmp_path / "plain", "int8")
    monkeypatch.setattr(rescoring, "run_resumably", lambda _, key, *__: keys.append(key))
    for opening in (Translator.open_tie_breakers, Translator.open_tie_breakers, lambda *_: None):
        monkeypatch.setattr(Translator, "open_tie_breakers", opening)
        add_reverse_scores(
            tmp_path / "plain", sources, models, tuned, tmp_path / "state", tmp_path / "pruned"
        )
    assert keys[0] == keys[1] != keys[2]
