"""Training the non-autoregressive model and its variants."""

import copy
import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy
import pytest
import sacrebleu
import torch
from fairseq.criterions.nat_loss import LabelSmoothedDualImitationCriterion
from nltk.translate.gleu_score import sentence_gleu

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import ExpectedError
from amortized_nmt.nat.hypotheses import roll_out
from amortized_nmt.nat.launch import tune_variant
from amortized_nmt.nat.masked_model import MaskedTask, draw_mask
from amortized_nmt.nat.minimum_risk import MinimumRiskTask, Start
from amortized_nmt.nat.risks import metric_risk, noisy_channel_risk
from amortized_nmt.search.batching import pad
from amortized_nmt.search.refinement import refine
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.nat import MaskedTraining, MinimumRisk
from amortized_nmt.settings.training import Training
from amortized_nmt.stored.model_folder import read_description, read_weights
from amortized_nmt.tokens import BOS, MASK
from amortized_nmt.training.launch import build_trainer, job_from
from runs import curves, flat_weights, interrupt_after, same_weights
from stock_fairseq import StockModel

BLEU = BleuForLanguage(language="en")
CPU = torch.device("cpu")
TRAINING = {
    "learning_rate": 1e-3,
    "warmup_updates": 2,
    "max_updates": 8,
    "batch_tokens": 500,
    "precision": "fp32",
}


def variant(training=None, **changes):
    return MinimumRisk(
        **{"hypotheses": 2, "rollout_passes": 2} | changes, training=TRAINING | (training or {})
    )


@pytest.fixture
def tune(nat, school, tmp_path):
    def run(name, devices=1, **changes):
        settings, model = variant(**changes), tmp_path / name
        teachers = (school.teachers, [school.tuned]) if settings.needs_teachers else ([], [])
        given = (school.data, school.valid, BLEU, 1, tmp_path / f"{name}.state", model)
        tune_variant(settings, MaskedTraining(), nat.folder, *teachers, *given, "cpu", 1e-9, devices)
        return model

    return run


@pytest.fixture
def trainer_for(nat, school):
    """Without settings, it is pre-training's own task, on the same weights."""

    def build(settings=None, **training):
        schedule = (
            Training(**variant(training).training.model_dump()) if settings is None else settings.training
        )
        job = job_from(nat.folder, schedule, school.data, school.valid, BLEU, 1, school.folder, school.folder)
        task = (
            partial(MinimumRiskTask, settings=settings, start=Start(nat.folder)) if settings else MaskedTask
        )
        trainer = build_trainer(replace(job, device="cpu"), partial(task, masked_training=MaskedTraining()))[
            0
        ]
        if settings is None:
            trainer.get_model().load_state_dict(read_weights(nat.folder))
        return trainer

    return build


def batches_of(trainer):
    for update, batch in enumerate(trainer.get_train_iterator(1).next_epoch_itr()):
        trainer.task.prepare_update([batch], update, trainer.get_model())
        yield batch


def test_the_masked_loss_is_stock_fairseqs(nat, trainer_for):
    trainer = trainer_for()
    batch = next(batches_of(trainer))
    loss, tokens, _ = trainer.criterion(trainer.get_model(), batch)
    first = torch.full((len(batch["target"]), 1), BOS)
    theirs = batch | {
        "target": torch.cat([first, batch["target"]], dim=1),
        "prev_target": torch.cat([first, batch["target"].masked_fill(batch["mask"], MASK)], dim=1),
    }
    stock = LabelSmoothedDualImitationCriterion(trainer.task, 0.1)(StockModel(nat.folder).models[0], theirs)[
        0
    ]
    assert loss.item() / tokens == pytest.approx(stock.item(), rel=1e-5)


def test_every_count_and_place_of_masks_is_as_likely():
    masks = draw_mask(pad([[7, 8, 9, 10]] * 4000 + [[7]], CPU), numpy.random.default_rng(0))
    assert masks[-1].tolist() == [True, False, False, False, False]
    assert (masks[:-1].sum(dim=1).bincount() / 4000).tolist() == pytest.approx([0, *[0.25] * 4], abs=0.025)
    assert masks[:-1].float().mean(dim=0).tolist() == pytest.approx([*[0.625] * 4, 0], abs=0.025)


def test_alpha_zero_is_plain_masked_training_bit_for_bit(trainer_for):
    def weights_after_an_epoch(trainer):
        for batch in batches_of(trainer):
            trainer.train_step([batch])
        return torch.cat([weight.flatten() for weight in trainer.get_model().parameters()])

    plain = weights_after_an_epoch(trainer_for(dropout=0.1))
    zero = variant({"dropout": 0.1}, alpha=0, baseline="critic", risk="chrf++")
    assert torch.equal(weights_after_an_epoch(trainer_for(zero)), plain)
    assert not torch.equal(weights_after_an_epoch(trainer_for(variant({"dropout": 0.1}, alpha=0.01))), plain)


def test_alpha_mixes_the_two_losses_and_the_hypotheses_have_no_dropout(trainer_for):
    def loss_at(alpha, dropout=0):
        trainer = trainer_for(variant({"dropout": dropout}, alpha=alpha))
        return trainer.criterion(trainer.get_model(), next(batches_of(trainer)))[0].item()

    assert loss_at(0.75) == pytest.approx(0.75 * loss_at(1) + 0.25 * loss_at(0), rel=1e-5)
    assert loss_at(1, dropout=0.3) == loss_at(1)


def test_argmax_is_the_decoder_at_the_likeliest_lengths(nat, sources):
    model, settings = StockModel(nat.folder).models[0], variant(select="argmax", hypotheses=3)
    encoded = model.encoder(pad(sources, CPU), None)
    caps, draws = torch.full((len(sources),), 40), torch.ones(len(sources), 3, 4, 42)
    outputs = roll_out(model, encoded, caps, draws, settings).outputs
    assert outputs[::3] == [each.candidates[0].tokens for each in refine(nat.network, sources, 4)]
    likeliest = model.decoder.forward_length(normalize=True, encoder_out=encoded).topk(3)
    assert [len(output) + 2 for output in outputs] == likeliest.indices.flatten().tolist()
    one_pass = roll_out(model, encoded, caps, draws[:, :, :1], settings).log_probabilities[:, 0]
    tokens = torch.tensor([each.candidates[0].forward for each in refine(nat.network, sources, 1)])
    assert one_pass.tolist() == pytest.approx((likeliest.values[:, 0] + tokens).tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("bleu", lambda ours, theirs: sacrebleu.sentence_bleu(ours, [theirs]).score / 100),
        ("chrf++", lambda ours, theirs: sacrebleu.sentence_chrf(ours, [theirs], word_order=2).score / 100),
        (
            "gleu",
            lambda *pair: sentence_gleu(
                [pair[1].replace(".", " .").split()], pair[0].replace(".", " .").split()
            ),
        ),
    ],
)
def test_a_risk_is_one_minus_its_librarys_score_of_the_text(nat, name, score):
    hypotheses = ["The man buys a ball.", "A ball.", "A ball.", "The man sells the red ball.", "xyz"]
    references = [*["The man sells the red ball."] * 2, "The ball.", *["The man sells the red ball."] * 2]
    tokens = ([nat.vocabulary.encode(line) for line in side] for side in (hypotheses, references))
    risks = metric_risk(name, nat.vocabulary, BLEU)([], *tokens)
    assert risks == pytest.approx([1 - score(*pair) for pair in zip(hypotheses, references, strict=True)])
    assert 0 < risks[0] < 1  # it has no 4-gram right, and is smoothed
    assert risks[3] == pytest.approx(0)


def test_the_noisy_channel_risk_is_minus_stock_fairseqs_reward(nat, forward, reverse, corpus, sources):
    outputs = nat.encode_sources(read_lines(corpus.texts["test"][1]), "test")
    there = StockModel(forward.folder).score(sources, outputs, 8)
    back = StockModel(reverse.folder).score(outputs, sources, 8)
    risks = noisy_channel_risk([forward.folder, reverse.folder], 0.3, nat.folder, "cpu")(sources, outputs, [])
    assert risks == pytest.approx([-a - 0.3 * b for a, b in zip(there, back, strict=True)], abs=1e-3)


def test_the_running_mean_knows_earlier_updates_only(tune, monkeypatch):
    seen, original = [], MinimumRiskTask.train_step

    def step(self, *arguments, **options):
        seen.append(self.running_mean.value)
        return original(self, *arguments, **options)

    monkeypatch.setattr(MinimumRiskTask, "train_step", step)
    model = tune("model", baseline_decay=0.5, training={"max_updates": 3, "validate_updates": 1})
    first, second, _ = (row["risk"] for row in curves(model))
    assert seen == pytest.approx([0, first, (0.5 * first + second) / 1.5])


def test_the_constant_control_has_a_gradient(trainer_for):
    trainer = trainer_for(variant(risk="constant", alpha=1))
    before = copy.deepcopy(trainer.get_model().decoder.layers[0].fc1.weight)
    logged = [trainer.train_step([batch]) for batch in batches_of(trainer)]
    assert [each["risk"] for each in logged] == pytest.approx([1] * len(logged))
    assert (trainer.get_model().decoder.layers[0].fc1.weight - before).abs().max() > 1e-4


def test_mrt_alone_lowers_the_risk(tune):
    changes = {"alpha": 1, "baseline": "others", "hypotheses": 4, "risk": "gleu", "rollout_passes": 1}
    rows = curves(tune("model", **changes, training={"max_updates": 50, "learning_rate": 2e-3}))
    assert rows[-1]["risk"] < rows[0]["risk"] - 0.02


def test_the_critic_learns_and_is_not_stored(nat, tune):
    def final_error(baseline):
        changes = {"risk": "noisy_channel", "critic_learning_rate": 0.1, "training": {"max_updates": 25}}
        return curves(tune(baseline, baseline=baseline, **changes))[-1]["baseline_error"]

    assert final_error("critic") < final_error("running_mean")
    stored = tune("stored", baseline="critic")
    assert read_weights(stored).keys() == read_weights(nat.folder).keys()
    assert read_description(stored).training["parameters"] == nat.description.training["parameters"]


def test_selection_last_keeps_the_last_update(tune):
    ruinous = {"learning_rate": 0.05, "validate_updates": 1}
    kept = [
        read_description(tune(name, selection=name, risk="constant", alpha=1, training=ruinous)).training[
            "selected"
        ]
        for name in ("bleu", "last")
    ]
    assert kept[0]["updates"] < kept[1]["updates"] == 8


def test_an_interrupted_run_equals_an_unbroken_one(tune, monkeypatch):
    changes = {"baseline": "critic", "selection": "last", "training": {"dropout": 0.1, "pass_tokens": 250}}
    whole = tune("whole", **changes)
    for done, stop in pairwise([0, 1, int(curves(whole)[0]["updates"]), 7]):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            made = interrupt_after(patch, stop)
            tune("broken", **changes)
        assert made == list(range(done, stop))
    resumed = tune("broken", **changes)
    assert curves(resumed) == curves(whole)
    assert same_weights(resumed, whole)


@pytest.mark.parametrize(
    ("pass_tokens", "baseline"), [(250, "others"), (500, "critic")], ids=["dealing batches", "dealing rows"]
)
def test_two_processes_make_the_updates_of_one(nat, tune, pass_tokens, baseline):
    # Among the two likeliest tokens, rounding is least likely to change a draw.
    changes = {"select": "top_k", "top_k": 2, "selection": "last", "baseline": baseline}
    training = {"pass_tokens": pass_tokens, "max_updates": 4}
    one, two = (tune(str(count), count, **changes, training=training) for count in (1, 2))
    for ours, theirs in zip(curves(two), curves(one), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
    update = flat_weights(one) - flat_weights(nat.folder)
    assert (flat_weights(two) - flat_weights(one)).norm() < 1e-3 * update.norm()


@pytest.mark.parametrize("select", ["argmax", "nucleus"])
def test_a_nan_loss_fails_and_the_last_checkpoint_stays(tune, tmp_path, monkeypatch, select):
    original = MinimumRiskTask.prepare_update

    def poison(self, batches, update, model):
        if update == 3:
            model.encoder.layers[0].fc1.bias.data[:] = math.nan
        original(self, batches, update, model)

    monkeypatch.setattr(MinimumRiskTask, "prepare_update", poison)
    with pytest.raises(ExpectedError, match=r"NaN after update 3.* in nat\.mrt\.training"):
        tune("model", select=select)
    assert len(list(tmp_path.glob("model.state/*/last.pt"))) == 1


def test_bf16_follows_fp32(tune):
    fp32, bf16 = (curves(tune(name, training={"precision": name}))[-1] for name in ("fp32", "bf16"))
    assert bf16["masked_loss"] != fp32["masked_loss"]
    for column in ("masked_loss", "risk"):
        assert bf16[column] == pytest.approx(fp32[column], rel=0.05)
