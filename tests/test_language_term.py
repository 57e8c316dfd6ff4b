"""The language model, in every place that computes the reward."""

import json

import pytest
import torch
from sacrebleu import corpus_bleu

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.rewards import with_all_rewards
from amortized_nmt.evaluation.tuning import tune
from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.nat.risks import noisy_channel_risk
from amortized_nmt.pseudo.decoding import search_file
from amortized_nmt.pseudo.rescoring import add_language_scores
from amortized_nmt.pseudo.trajectories import with_rewards
from amortized_nmt.pseudo.winners import gather
from amortized_nmt.search.batching import pad
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.nbest import read_nbest
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.stored.tuned import Tuned, read_tuned, write_tuned
from amortized_nmt.students.imitation import forward_energy
from amortized_nmt.students.launch import fine_tune
from amortized_nmt.tokens import PAD, best_candidate
from runs import curves, same_weights
from stock_fairseq import StockModel
from tiny import command


@pytest.fixture(scope="module")
def targets(forward, corpus):
    return forward.encode_translations(read_lines(corpus.texts["test"][1]), "")


def test_it_learns_and_scores_as_stock_fairseq_does(forward, language_model, targets):
    losses = [row["valid_loss"] for row in curves(language_model.folder)]
    assert language_model.description.training["selected"]["valid_loss"] == min(losses) < 3.5
    theirs, expected = StockModel(language_model.folder).models[0], []
    for tokens in targets[:8]:
        wanted = pad([tokens], "cpu")
        expected.append(
            theirs(wanted.roll(1))[0].log_softmax(dim=2).gather(2, wanted[..., None]).sum().item()
        )
    assert LanguageTerm(language_model.folder, forward).scores(targets[:8]) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("through_text", [False, True])
def test_trajectories_and_risks_add_up_to_the_reward(
    forward, reverse, language_model, imported, sources, targets, through_text
):
    folder = imported["lm"] if through_text else language_model.folder
    term = LanguageTerm(folder, forward, 0.7)
    assert term.reads_ids != through_text
    scored = with_all_rewards(forward, reverse, term, sources, targets)
    rewards = [each.forward + 0.5 * each.reverse + 0.7 * each.language for each in scored]
    steps = with_rewards(forward.network, reverse.network, sources, targets, term)
    assert [each["forward"].sum() + 0.5 * each["reverse"].sum() for each in steps] == pytest.approx(
        rewards, abs=1e-3
    )
    risk = noisy_channel_risk([forward.folder, reverse.folder, folder], 0.5, forward.folder, "cpu", 0.7)
    assert [-each for each in risk(sources, targets, targets)] == pytest.approx(rewards, abs=1e-3)


def test_its_energy_of_one_hot_distributions_is_minus_its_score(forward, language_model, sources, targets):
    padded = pad(targets, "cpu")
    soft = torch.nn.functional.one_hot(padded[padded != PAD], len(forward.vocabulary)).float()
    energy = forward_energy(language_model.network, pad(sources, "cpu"), soft, padded != PAD)
    assert float(energy) == pytest.approx(
        -sum(LanguageTerm(language_model.folder, forward).scores(targets)), rel=1e-5
    )


@pytest.mark.parametrize("student", ["il", "q", "rl"])
def test_a_student_learns_from_it(school, language_model, tmp_path, student):
    for weight in (0, 2):
        write_tuned(tmp_path / "tuned", Tuned(gamma=0.1, beam=6, valid_bleu=0, lm_weight=weight))
        arguments = school.arguments(student, tmp_path / str(weight), training={"max_updates": 5})
        fine_tune(
            **arguments | {"tuned": tmp_path / "tuned", "teachers": [*school.teachers, language_model.folder]}
        )
    assert not same_weights(tmp_path / "0", tmp_path / "2")
    last = curves(tmp_path / "2")[-1]
    terms = last["valid_forward_reward"] + 0.1 * last["valid_reverse_reward"] + 2 * last["valid_lm_reward"]
    assert last["valid_reward"] == pytest.approx(terms)


def test_its_weight_is_tuned_and_picks_the_winners_that_translate_does(
    forward, reverse, language_model, corpus, tmp_path
):
    sources, references = corpus.texts["test"]
    plain, lists, tuned = tmp_path / "plain", tmp_path / "lists", tmp_path / "tuned"
    search_file(sources, [forward.folder, reverse.folder], 6, tmp_path / "state", plain)
    add_language_scores(
        plain, forward.folder, language_model.folder, tmp_path / "state", lists, chunk_sentences=7
    )
    bleu = BleuForLanguage(language="en")
    tune(
        [lists],
        references,
        corpus.subwords,
        [1],
        [6],
        [0.1, 0.9],
        bleu,
        tmp_path / "grid",
        tuned,
        None,
        [0.3, 2],
    )
    grid = {
        (float(row["gamma"]), float(row["lm_weight"])): float(row["bleu"])
        for row in read_tsv(tmp_path / "grid")
    }
    for weights, score in grid.items():
        winners = [
            forward.vocabulary.decode(best_candidate(each, *weights).tokens) for each in read_nbest(lists)
        ]
        assert score == corpus_bleu(winners, [list(read_lines(references))]).score
    gamma, weight = read_tuned(tuned).weights
    assert len(set(grid.values())) > 2
    assert grid[gamma, weight] == max(grid.values())
    gather([lists], sources, corpus.subwords, [tuned], tmp_path / "bsr")
    words = [
        "--beam",
        6,
        "--reverse",
        reverse.folder,
        "--gamma",
        gamma,
        "--lm",
        language_model.folder,
        "--lm-weight",
        weight,
    ]
    done = command(
        "amortized-nmt",
        "translate",
        forward.folder,
        *words,
        "--nbest",
        tmp_path / "json",
        stdin=sources.read_bytes(),
    )
    assert done.stdout == (tmp_path / "bsr").read_text()
    assert json.loads(next(read_lines(tmp_path / "json")))[0]["lm_reward"] < 0
