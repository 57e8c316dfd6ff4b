"""Polishing: its gradient against autograd on fairseq's own model, its splits, and its job."""

import logging
from collections import Counter
from functools import partial
from unittest import mock

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import shifted
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.teachers import Polish
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.stored.model_folder import vocabulary_file
from amortized_nmt.tokens import PAD
from amortized_nmt.training.launch import build_trainer, job_from
from amortized_nmt.training.output_loss import BLOCK_TOKENS, output_loss
from amortized_nmt.training.polish import PolishTask, polish
from amortized_nmt.training.subword_splits import SubwordSplitter
from builds import normal
from runs import curves, interrupt_after, same_weights
from updates import first_epoch
from workflows import change_config, rules_run, run

CPU, BLEU = torch.device("cpu"), BleuForLanguage(language="en")
SHORT = {"warmup_updates": 2, "max_updates": 10, "batch_tokens": 500, "precision": "fp32"}
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "a", "b", "c", "ab", "bc", "abc", "s>", "<"]


def exact_loss(first, second, targets, consistency):
    """From the logits of the two readings. Gives the whole, and its first term."""
    own = first.log_softmax(dim=1), second.log_softmax(dim=1)
    likelihood = sum(functional.nll_loss(each, targets, reduction="sum") for each in own)
    pull = sum(
        functional.kl_div(each, other.detach(), reduction="sum", log_target=True)
        for each, other in (own, own[::-1])
    )
    return likelihood + consistency * pull, likelihood


@given(st.sampled_from([1, 7, BLOCK_TOKENS + 3]), st.floats(0, 10), st.booleans())
def test_the_pull_is_the_gradient_of_the_divergence(tokens, consistency, some_are_filler):
    states, weight = normal(2 * tokens, 8).requires_grad_(), normal(37, 8).requires_grad_()
    targets = torch.arange(tokens) * 5 % 37
    counted = torch.arange(tokens) % 3 != (1 if some_are_filler else 3)
    loss = output_loss(
        states, weight, targets.repeat_interleave(2), 0, counted.repeat_interleave(2), consistency
    )[0]
    logits = (states.double() @ weight.double().T).view(tokens, 2, -1)[counted]
    whole, likelihood = exact_loss(*logits.unbind(dim=1), targets[counted], consistency)
    assert loss.item() == pytest.approx(likelihood.item(), rel=1e-5)
    found, expected = (torch.autograd.grad(each, [states, weight]) for each in (loss, whole))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_a_pass_has_the_gradient_of_fairseqs_model(school, tmp_path, as_on_a_gpu):
    settings, start = Polish(split_share=0.3, training=SHORT | {"dropout": 0}), school.teachers[0]
    job = job_from(start, settings.training, school.data, school.valid, BLEU, 1, tmp_path, tmp_path, "cpu")
    trainer = build_trainer(job, partial(PolishTask, settings=settings, start=start))[0]
    model, criterion = trainer.get_model(), trainer.get_criterion()
    tensors = criterion.tensors(first_epoch(trainer)[0][0])
    first, second, target = (tensors[name] for name in criterion.padding)
    assert not torch.equal(first, second)
    with mock.patch("amortized_nmt.training.real_tokens._keeps_padding", lambda _: as_on_a_gpu):
        loss = criterion.padded_loss(model, tensors)[0]
    logits = (
        model(each, (each != PAD).sum(dim=1), shifted(target))[0][target != PAD] for each in (first, second)
    )
    whole, likelihood = exact_loss(*logits, target[target != PAD], settings.consistency)
    assert loss.item() == pytest.approx(likelihood.item() / 2, rel=1e-4)
    found, expected = (
        torch.cat([part.flatten() for part in torch.autograd.grad(each, list(model.parameters()))])
        for each in (loss, whole / 2)
    )
    assert (found - expected).norm() < 1e-3 * expected.norm()


def split(splitter, sentences, share):
    return Ragged.of_padded(splitter.split(Ragged.of(sentences, CPU).padded(), share)).tolist()


def test_each_cut_is_as_likely_and_halves_are_cut_again():
    torch.manual_seed(0)
    spelt = split(SubwordSplitter(PIECES, "", 10), [[PIECES.index("abc")]] * 20_000, 0.4)
    shares = {
        name: count / len(spelt)
        for name, count in Counter(" ".join(PIECES[token] for token in each) for each in spelt).items()
    }
    assert shares == pytest.approx({"abc": 0.6, "a bc": 0.12, "ab c": 0.12, "a b c": 0.16}, abs=0.01)


def test_control_tokens_and_sentences_without_room_stay_whole():
    torch.manual_seed(0)
    sentences = [[0, 3], [], [9, 9], [9, 4]]
    assert split(SubwordSplitter(PIECES, "", 4), sentences, 1) == [[0, 3], [], [9, 9], [4, 5, 6, 4]]


@pytest.mark.parametrize("kind", ["ours", "forward", "pieces"])
def test_a_split_sentence_is_the_same_text(corpus, imported, kind):
    torch.manual_seed(0)
    vocabulary = Vocabulary(corpus.subwords if kind == "ours" else vocabulary_file(imported[kind]), "de")
    whole = list(map(vocabulary.encode, read_lines(corpus.texts["test"][0])))
    splitter = SubwordSplitter(vocabulary.pieces, vocabulary.inner_mark, 1000)
    parts = split(splitter, whole, 0.5)
    assert parts != whole == split(splitter, whole, 0)
    assert list(map(vocabulary.decode, parts)) == list(map(vocabulary.decode, whole))


def polished(school, model, **training):
    what = school.teachers[0], school.data, school.valid, BLEU, 1, model.with_suffix(".state"), model
    polish(Polish(training=SHORT | {"validate_updates": 2} | training), *what, "cpu", 1e-9)
    return model


def test_an_interrupted_job_resumes_and_keeps_the_lowest_loss(school, tmp_path, monkeypatch):
    whole, made = polished(school, tmp_path / "whole"), interrupt_after(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        polished(school, tmp_path / "broken")
    assert same_weights(polished(school, tmp_path / "broken"), whole)
    assert made == list(range(10))
    record, first = (read_json(each / "model.json")["training"] for each in (whole, school.teachers[0]))
    assert record["method"]["before_polishing"] == first["settings"]
    assert record["selected"]["valid_loss"] == pytest.approx(min(row["valid_loss"] for row in curves(whole)))


def test_a_teacher_that_got_worse_gets_a_warning(school, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        polished(school, tmp_path / "spoilt", learning_rate=0.2)
    assert "Lower polish.training.learning_rate" in caplog.text


def test_a_study_of_given_teachers_searches_with_the_polished_ones(corpus, imported, tmp_path):
    texts = {split: list(map(str, corpus.texts[split])) for split in ("train", "valid", "test")}
    config = {
        "study": "own",
        "systems": ["greedy", "greedy_int8"],
        "corpus": {"source": "de", "target": "en", **texts},
        "teachers": {name: str(imported[name]) for name in ("forward", "reverse")},
        "polish": {"training": SHORT},
        "cleaning": {"max_length": 60},
        "rerank": {"gamma": 0.5, "beam": 2},
        "evaluation": {"speed_sentences": 5, "bootstrap_samples": 100},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    ran, results = rules_run(run(tmp_path, "report", "export")), tmp_path / "results" / "own"
    assert "train_teacher" not in ran
    for name in ("forward", "reverse"):
        assert same_weights(results / f"models/seed1/{name}_unpolished", imported[name])
        assert not same_weights(results / f"models/seed1/{name}", imported[name])
    assert "of their polishing. They were imported" in (results / "tables/models.md").read_text()
    assert "Every system has polished teachers." in (results / "tables/main.md").read_text()
    card = (results / "exports/seed1/greedy_int8/README.md").read_text()
    assert "It was trained elsewhere, on data that is not on record here, and then polished" in card

    change_config(tmp_path, lambda config: config["polish"].update(consistency=1))
    assert rules_run(run(tmp_path, "teachers", "--dry-run")) == {"polish_teacher", "teachers"}
    change_config(tmp_path, lambda config: config.update(polish=False))
    assert rules_run(run(tmp_path, "teachers", "--dry-run")) == {"adopt_model", "teachers"}
