import copy
import math
import shutil

import omegaconf
import pytest
import torch
from omegaconf.basecontainer import BaseContainer

from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.models import Model
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.stored.model_folder import read_description, read_weights
from amortized_nmt.training.arguments import model_arguments
from amortized_nmt.training.dropout import BitsDropout
from amortized_nmt.training.task import Task
from runs import curves, interrupt_after, same_weights
from tiny import TinyCorpus


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """An epoch of about six updates."""
    return TinyCorpus(tmp_path_factory.mktemp("few"), pairs=150)


def test_the_shortcuts_through_omegaconf_give_fairseq_the_same_configuration(monkeypatch):
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf  # here, after our `compat`

    words = [".", "--optimizer=adam", "--lr-scheduler=inverse_sqrt", "--seed=7"]
    arguments = model_arguments("autoregressive", ["de", "en"], Architecture(), 100, words)
    ours = convert_namespace_to_omegaconf(arguments)
    changed = copy.deepcopy(ours)
    changed.common.seed, changed.optimization.lr[0] = 8, 9
    omegaconf.OmegaConf.set_readonly(changed.common, True)
    assert changed.common._get_parent() is changed
    assert not omegaconf.OmegaConf.is_readonly(ours.common)

    def as_read(config):
        sections = (section for section in config.values() if isinstance(section, omegaconf.DictConfig))
        return repr(config), [repr(getattr(section, key)) for section in sections for key in section]

    ours = as_read(ours)
    monkeypatch.setattr(
        BaseContainer, "_resolve_with_default", BaseContainer._resolve_with_default.__wrapped__
    )
    for kind in (omegaconf.DictConfig, omegaconf.ListConfig, *omegaconf.ValueNode.__subclasses__()):
        monkeypatch.setattr(kind, "__deepcopy__", kind.__deepcopy__.__wrapped__)
    assert ours == as_read(convert_namespace_to_omegaconf(arguments))


def test_the_teacher_learns_and_keeps_its_best_epoch(forward):
    rows = curves(forward.folder)
    assert rows[-1]["valid_loss"] < 0.7 * rows[0]["valid_loss"]
    assert (
        forward.description.training["selected"]["valid_bleu"] == max(row["valid_bleu"] for row in rows) > 3
    )


@pytest.mark.parametrize(
    ("moment", "pass_tokens"), [("first epoch", 500), ("between epochs", 200), ("second epoch", 200)]
)
def test_a_resumed_run_equals_an_unbroken_one(few, tmp_path, monkeypatch, moment, pass_tokens):
    settings = {"max_updates": 16, "dropout": 0.2, "pass_tokens": pass_tokens, "checkpoint_minutes": 1e-9}
    whole = few.train(tmp_path / "whole", **settings)
    epoch = int(curves(whole)[0]["updates"])
    made = interrupt_after(
        monkeypatch, {"first epoch": 2, "between epochs": epoch, "second epoch": epoch + 2}[moment]
    )
    with pytest.raises(KeyboardInterrupt):
        few.train(tmp_path / "broken", **settings)
    assert not (tmp_path / "broken").exists()
    resumed = few.train(tmp_path / "broken", **settings)
    assert made == list(range(16))
    assert curves(resumed) == curves(whole)
    assert same_weights(resumed, whole)
    assert not (tmp_path / "broken.state").exists()


def test_a_run_that_moves_to_another_device_repeats_its_epoch_and_says_so(few, tmp_path, monkeypatch, caplog):
    settings = {"max_updates": 16, "checkpoint_minutes": 1e-9, "precision": "fp32"}
    epoch = curves(few.train(tmp_path / "whole", **settings))[0]["updates"]
    interrupt_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        few.train(tmp_path / "moved", **settings)
    (checkpoint,) = (tmp_path / "moved.state").rglob("last.pt")
    state = torch.load(checkpoint, weights_only=False)
    state["extra_state"]["history"]["attempts"] = [("cuda", "bf16")]
    torch.save(state, checkpoint)
    moved = few.train(tmp_path / "moved", **settings)
    assert curves(moved)[0]["updates"] == 2 + epoch
    record = read_description(moved).training
    assert (record["device"], record["precision"]) == ("cuda and cpu", "bf16 and fp32")
    assert "so far on cuda in bf16, and now on cpu in fp32" in caplog.text


def test_state_from_other_settings_is_not_resumed(few, tmp_path, monkeypatch):
    made = interrupt_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        few.train(tmp_path / "model", max_updates=5, checkpoint_minutes=1e-9)
    few.train(tmp_path / "model", max_updates=5, learning_rate=1e-3)
    assert made == [0, 1, 2, 0, 1, 2, 3, 4]


def test_patience_stops_training_and_the_best_weights_are_published(few, tmp_path, monkeypatch):
    bleu, seen = iter([1, 5, 4, 3, 9]), []

    def validate(self, model):
        seen.append(model.decoder.layers[0].fc1.weight.detach().clone())
        return {"valid_loss": 1.0, "valid_bleu": next(bleu)}

    monkeypatch.setattr(Task, "validate", validate)
    model = few.train(tmp_path / "model", patience=2)
    assert [row["valid_bleu"] for row in curves(model)] == [1, 5, 4, 3]
    assert torch.equal(read_weights(model)["decoder.layers.0.fc1.weight"], seen[1])


def test_a_nan_loss_fails_and_the_last_checkpoint_stays(few, tmp_path, monkeypatch):
    original = Task.train_step

    def poisoned(self, sample, model, criterion, optimizer, update_num, **options):
        if update_num == 3:
            model.decoder.layers[0].fc1.bias.data[:] = math.nan
        return original(self, sample, model, criterion, optimizer, update_num, **options)

    monkeypatch.setattr(Task, "train_step", poisoned)
    with pytest.raises(ExpectedError, match="NaN"):
        few.train(tmp_path / "model", max_updates=9, checkpoint_minutes=1e-9)
    (checkpoint,) = tmp_path.glob("model.state/*/last.pt")
    assert torch.load(checkpoint)["model"]["decoder.layers.0.fc1.bias"].isfinite().all()
    assert not (tmp_path / "model").exists()


def test_seeds_differ_and_bf16_follows_fp32(few, tmp_path):
    base, other_seed, bf16 = (
        few.train(tmp_path / str(number), max_updates=12, **change)
        for number, change in enumerate([{}, {"seed": 2}, {"precision": "bf16"}])
    )
    assert not same_weights(base, other_seed)
    assert not same_weights(base, bf16)
    assert curves(bf16)[-1]["valid_loss"] == pytest.approx(curves(base)[-1]["valid_loss"], rel=0.02)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = BitsDropout(0.3)(torch.ones(301, 333))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
    assert BitsDropout(0.3).eval()(torch.ones(9)).tolist() == [1] * 9


def test_a_model_folder_names_no_outside_path(forward, corpus):
    for file in forward.folder.iterdir():
        assert str(corpus.folder).encode() not in file.read_bytes()


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_that_would_run_code_is_refused(forward, tmp_path):
    folder = shutil.copytree(forward.folder, tmp_path / "model")
    torch.save({"model": RunsCode(tmp_path / "ran")}, folder / "model.pt")
    with pytest.raises(UserError, match="would run code"):
        Model(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.pt", "model.json", "subwords.model"])
def test_a_cut_file_in_a_model_folder_is_named(forward, tmp_path, name):
    folder = shutil.copytree(forward.folder, tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(UserError, match=name):
        Model(folder)


def test_a_later_model_format_is_refused(forward, tmp_path):
    description = shutil.copytree(forward.folder, tmp_path / "model") / "model.json"
    description.write_text(description.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(UserError, match="format 99"):
        read_description(description.parent)


def test_teachers_with_different_vocabularies_are_both_named(forward, few, tmp_path):
    stranger = few.train(tmp_path / "stranger", ["en", "de"], max_updates=1)
    with pytest.raises(UserError, match=r"forward and .*stranger have different vocabularies"):
        forward.open_reverse(stranger)
