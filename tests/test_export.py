"""Exports, under CTranslate2 itself."""

import re
import shutil
from statistics import mode
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from sacremoses import MosesDetokenizer, MosesTokenizer

import amortized_nmt
from amortized_nmt import exported_model
from amortized_nmt.cli.export import export
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.exporting.conversion import _spec_of, convert
from amortized_nmt.models import Model
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.stored.model_folder import WEIGHTS, read_weights
from amortized_nmt.tokens import EOS, length_cap
from tiny import command


@pytest.fixture(autouse=True)
def one_thread_again():
    """CTranslate2 sets the process's number of threads, and other tests compare bit for bit."""
    yield
    torch.set_num_threads(1)


def the_cards_function(folder, monkeypatch):
    """It uses CTranslate2 and the subword library alone."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "amortized" not in code
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return names["translate"]


@pytest.mark.parametrize("name", ["forward", "reverse", "imported forward", "imported pieces"])
def test_fp32_gives_our_greedy_outputs(request, imported, corpus, tmp_path, monkeypatch, name):
    origin = imported[name.split()[1]] if " " in name else request.getfixturevalue(name).folder
    lines = list(read_lines(corpus.texts["test"][name == "reverse"]))
    ours = amortized_nmt.load(origin).translate(lines)
    assert len(set(ours)) > 10
    export(origin, tmp_path / "export", "fp32")
    moved = shutil.move(tmp_path / "export", tmp_path / "moved")
    translate = the_cards_function(moved, monkeypatch)
    if name == "imported forward":
        tokenised = (MosesTokenizer("de").tokenize(line, return_str=True) for line in lines)
        assert [MosesDetokenizer("en").detokenize(translate(line).split()) for line in tokenised] == ours
    else:
        assert [translate(line).strip() for line in lines] == ours
    odd = [*lines, "", "Der Mann " * 100, "日本 </s>"]
    assert amortized_nmt.load(moved).translate(odd) == amortized_nmt.load(origin).translate(odd)


@pytest.mark.parametrize("stays_blank", [False, True])
def test_an_output_that_would_be_blank_goes_on_as_ours_does(forward, sources, tmp_path, stays_blank):
    """A lone space replaces the usual first token, and then reads as a full stop or as the start."""
    folder, outputs = shutil.copytree(forward.folder, tmp_path / "model"), greedy(forward.network, sources)
    first, last = (mode(each.tokens[place] for each in outputs) for place in (0, -1))
    content, space = torch.load(folder / WEIGHTS, weights_only=False), forward.vocabulary.pieces.index("▁")
    weights = content["model"]
    read, written = (f"decoder.{name}.weight" for name in ("embed_tokens", "output_projection"))
    weights[read], weights[written] = weights[read].clone(), weights[written].clone()
    weights[read][space] = weights[read][EOS if stays_blank else last]
    weights[written][space] = weights[written][first] * (50 if stays_blank else 1.05)
    torch.save(content, folder / WEIGHTS)
    convert(folder, "fp32", tmp_path / "export")
    ours = greedy(Model(folder).network, sources[:8])
    theirs = exported_model.ExportedModel(tmp_path / "export").greedy(sources[:8])
    assert any(each.tokens[0] == space for each in ours)
    assert [each.tokens for each in theirs] == [each.tokens for each in ours]
    assert [each.forward for each in theirs] == pytest.approx([each.forward for each in ours], abs=0.1)


def test_a_cut_or_empty_output_has_its_own_score(forward, sources, tmp_path):
    """EOS becomes the last choice, so that every output runs to its cap."""
    folder = shutil.copytree(forward.folder, tmp_path / "model")
    content, written = torch.load(folder / WEIGHTS, weights_only=False), "decoder.output_projection.weight"
    content["model"][written] = content["model"][written].index_fill(0, torch.tensor(EOS), 0)
    torch.save(content, folder / WEIGHTS)
    convert(folder, "fp32", tmp_path / "export")
    uneven = [sources[0][:2], [], sources[0] + sources[1]]
    ours = greedy(Model(folder).network, uneven)
    theirs = exported_model.ExportedModel(tmp_path / "export").greedy(uneven)
    assert [len(each.tokens) for each in theirs] == [length_cap(2), 0, length_cap(len(uneven[2]))]
    assert [each.forward for each in theirs] == pytest.approx([each.forward for each in ours], abs=1e-3)


def test_int8_is_smaller_and_near_and_its_card_claims_no_test_score(forward, lines, tmp_path):
    done = command("amortized-nmt", "export", forward.folder, "-o", tmp_path / "int8", "--precision", "int8")
    assert done.returncode == 0, done.stderr
    export(forward.folder, tmp_path / "fp32", "fp32")
    sizes = [(tmp_path / name / "model.bin").stat().st_size for name in ("int8", "fp32")]
    assert sizes[0] < 0.75 * sizes[1]
    outputs = (amortized_nmt.load(tmp_path / name).translate(lines) for name in ("int8", "fp32"))
    assert sum(map(str.__eq__, *outputs)) > len(lines) / 2
    card = (tmp_path / "int8" / "README.md").read_text()
    assert f"validation BLEU was {forward.description.training['selected']['valid_bleu']:.2f}" in card
    assert "Not on record here" in card


def test_int8_weights_cannot_saturate_a_processor_without_vnni(forward):
    spec = _spec_of(forward, read_weights(forward.folder), "int8")
    for layer in (spec.decoder.projection, spec.encoder.layer[0].ffn.linear_0):
        assert 2**14 < 2 * 255 * int(abs(layer.weight).max()) < 2**15
    restored = spec.decoder.projection.weight / spec.decoder.projection.weight_scale[:, None]
    exact = read_weights(forward.folder)["decoder.output_projection.weight"].numpy()
    assert abs(restored - exact).max() < abs(exact).max() / 125


def test_what_an_export_cannot_do_is_refused(forward, reverse, nat, tmp_path):
    export(forward.folder, tmp_path / "export", "int8")
    for attempt, message in [
        (lambda: export(nat.folder, tmp_path / "nat", "fp32"), "cannot be exported"),
        (lambda: export(tmp_path / "export", tmp_path / "again", "fp32"), "is an export already"),
        (lambda: export(forward.folder, tmp_path, "fp32"), "exists already"),
        (lambda: amortized_nmt.load(tmp_path / "export").translate(["a"], beam=2), "decodes greedily"),
        (lambda: amortized_nmt.load(tmp_path / "export", reverse.folder), "is an export"),
        (lambda: amortized_nmt.load(tmp_path / "export", precision="fp32"), "was exported in int8"),
    ]:
        with pytest.raises(UserError, match=message):
            attempt()


def test_without_cublas_12_an_export_runs_on_the_processor_or_is_refused(
    forward, tmp_path, monkeypatch, caplog
):
    convert(forward.folder, "fp32", tmp_path / "export")
    monkeypatch.setattr(exported_model, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(exported_model, "ctypes", SimpleNamespace(CDLL=Mock(side_effect=OSError)))
    assert exported_model.ExportedModel(tmp_path / "export").device.type == "cpu"
    assert "runs on the processor" in caplog.text
    with pytest.raises(UserError, match=r"libcublas\.so\.12"):
        exported_model.ExportedModel(tmp_path / "export", "cuda")
