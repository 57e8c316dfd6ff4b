"""Checkpoints of stock fairseq."""

import argparse
import copy
import os

import pytest
import torch
from omegaconf import OmegaConf

import amortized_nmt
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.importing.transformer import import_checkpoint
from amortized_nmt.models import Model
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.tokens import EOS, UNK
from amortized_nmt.translator import Translator
from runs import same_weights
from stock_commands import BEAM, MODELS
from stock_fairseq import StockModel
from tiny import assert_refused, command

# isort: split
from fairseq import checkpoint_utils
from fairseq.logging.meters import AverageMeter


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_outputs_and_scores_of_fairseq_generate(stock, imported, corpus, name):
    translator = Translator([imported[name]], BEAM)
    lines = list(read_lines(corpus.folder / f"test.{MODELS[name][1]}"))
    theirs = stock.generated(name)
    assert len({found[0][0] for found in theirs}) > 10  # the model reads its source
    for ours, found in zip(translator.search(lines, "test"), theirs, strict=True):
        assert list(map(translator.text_of, ours)) == [text for text, _ in found]
        assert [each.forward for each in ours] == pytest.approx([score for _, score in found], abs=1e-3)


def test_each_form_is_recognised_and_stock_fairseq_loads_the_folder(imported, lines):
    forms = {name: Model(folder, any_kind=True).description.architecture for name, folder in imported.items()}
    found = {
        name: (each["pre_norm"], each["tied_embeddings"], each.get("learned_positions"))
        for name, each in forms.items()
    }
    assert found == {
        "forward": (False, "none", 160),
        "reverse": (False, "output", None),
        "pieces": (True, "all", None),
        "lm": (True, "none", None),
    }
    inner = {name: (each.get("encoder_feed_forward"), each["feed_forward"]) for name, each in forms.items()}
    assert inner == dict.fromkeys(forms, (None, 64)) | {"forward": (128, 64)}
    versions = [read_json(imported[name] / "model.json")["format_version"] for name in ("forward", "reverse")]
    assert versions == [4, 3]
    model = Model(imported["forward"])
    assert model.description.max_length == 114  # whose longest translation has 158 subwords
    sources = model.encode_sources(lines[:3], "")
    assert StockModel(model.folder).score(sources, [[5, 6]] * 3, 3) == pytest.approx(
        forced_scores(model.network, sources, [[5, 6]] * 3), abs=1e-3
    )


def test_a_language_model_scores_as_in_fairseq(stock, imported, corpus):
    (theirs,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(stock.files("lm")["checkpoint"])], arg_overrides={"data": str(stock.folder / "text")}
    )
    texts, expected = list(read_lines(corpus.texts["test"][1]))[:6], []
    for pieces in stock.pieces.encode(texts, out_type=str):
        tokens = task.dictionary.encode_line(" ".join(pieces), add_if_not_exist=False).long()
        scores = theirs.eval()(tokens.roll(1)[None])[0][0].log_softmax(dim=1)
        expected.append(scores.gather(1, tokens[:, None]).sum().item())
    # Its vocabulary is not the teachers', so it reads their translations as text.
    loaded = amortized_nmt.load(imported["forward"], imported["reverse"], imported["lm"])
    assert [each.lm_reward for each in loaded.score(texts, texts)] == pytest.approx(expected, abs=1e-3)


def test_the_command_imports_and_typed_markers_stay_text(stock, imported, tmp_path):
    files = stock.files("forward")
    words = [
        files["checkpoint"],
        "--dictionary",
        files["dictionary"],
        "--subwords",
        files["subwords"],
        "--moses",
    ]
    done = command(
        "amortized-nmt",
        "import",
        *words,
        "--target-dictionary",
        files["target_dictionary"],
        "-o",
        tmp_path / "m",
    )
    assert done.stderr.count("from de to en") == 1
    assert "INFO" not in done.stderr
    assert same_weights(tmp_path / "m", imported["forward"])
    for name in ("forward", "pieces"):
        tokens = Model(imported[name]).source_vocabulary.encode("Der </s> <pad> <s> Mann 日本")
        assert min(tokens) == UNK > EOS
    assert_refused(
        command("amortized-nmt", "translate", files["checkpoint"]), "`amortized-nmt import` makes one"
    )


def resaved(stock, folder, change, name="pieces", **saving):
    content = torch.load(stock.files(name)["checkpoint"], weights_only=False)
    change(content)
    torch.save(content, folder / "changed.pt", **saving)
    return stock.files(name) | {"checkpoint": folder / "changed.pt", "output": folder / "model"}


def with_fast_path_copies(content):
    layer = "encoder.layers.0"
    content["model"] |= {
        f"{layer}.{name}": torch.zeros(3) for name in ("in_proj_weight", "fc1_weight", "out_proj_bias")
    }


def as_before_2020(content):
    """Settings in one namespace, meters as objects, one matrix for attention's three, and no output layer."""
    content["args"] = argparse.Namespace(
        **vars(content.pop("cfg")["model"]) | {"source_lang": "de", "target_lang": "en"}
    )
    content["extra_state"]["train_meters"] = {"loss": AverageMeter()}
    weights = content["model"]
    del weights["decoder.output_projection.weight"]
    for prefix in [name.removesuffix("q_proj.weight") for name in weights if name.endswith("q_proj.weight")]:
        for part in ("weight", "bias"):
            weights[f"{prefix}in_proj_{part}"] = torch.cat(
                [weights.pop(f"{prefix}{each}_proj.{part}") for each in "qkv"]
            )


def as_hydra_saves_it(content):
    flat = vars(content["cfg"]["model"])
    stacks = {
        stack: {
            name.removeprefix(f"{stack}_"): value
            for name, value in flat.items()
            if name.startswith(f"{stack}_")
        }
        for stack in ("encoder", "decoder")
    }
    model = {"_name": "transformer", "activation_fn": "relu", **stacks}
    content["cfg"] = OmegaConf.create(
        {"model": model, "task": {"_name": "translation", "source_lang": "de", "target_lang": "en"}}
    )


@pytest.mark.parametrize(
    ("change", "zipped"), [(with_fast_path_copies, True), (as_before_2020, False), (as_hydra_saves_it, True)]
)
def test_other_releases_checkpoints_give_the_same_model(stock, imported, tmp_path, change, zipped):
    import_checkpoint(**resaved(stock, tmp_path, change, _use_new_zipfile_serialization=zipped))
    assert same_weights(tmp_path / "model", imported["pieces"])
    assert (
        Model(tmp_path / "model").description.architecture
        == Model(imported["pieces"]).description.architecture
    )


def without_the_last_norm(content):
    del content["model"]["decoder.layer_norm.weight"], content["model"]["decoder.layer_norm.bias"]
    content["model"]["decoder.version"] = torch.tensor([2.0])


def setting(**values):
    return lambda content: vars(content["cfg"]["model"]).update(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (setting(activation_fn="gelu"), "--activation-fn gelu"),
        (
            setting(no_scale_embedding=True, layernorm_embedding=True),
            "--no-scale-embedding, --layernorm-embedding",
        ),
        (setting(quant_noise_scalar=0.1), "--quant-noise-scalar"),
        (setting(quant_noise={"scalar": 0.1}), "--quant-noise-scalar"),
        (without_the_last_norm, "no norm after the last"),
        (setting(arch="lstm"), "--arch lstm"),
        (setting(decoder_attention_heads=4), "differ in heads"),
        (lambda content: content["cfg"]["task"].update(_name="translation_lev"), "--task translation_lev"),
        (
            lambda content: content["model"].update({"encoder.adapter.weight": torch.ones(2)}),
            "encoder.adapter.weight",
        ),
        (
            lambda content: content["model"].pop("decoder.layer_norm.weight"),
            "no weight decoder.layer_norm.weight",
        ),
        (
            lambda content: content["model"]["decoder.layers.0.fc1.bias"].fill_(torch.nan),
            "fc1.bias is not finite",
        ),
        (lambda content: content.pop("model"), "is not a fairseq checkpoint"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(stock, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        import_checkpoint(**resaved(stock, tmp_path, change))
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cannot_run_code(stock, tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    files = resaved(
        stock,
        tmp_path,
        lambda content: content.update(extra=MakesAFolder()),
        _use_new_zipfile_serialization=zipped,
    )
    with pytest.raises(UserError, match="would run code"):
        import_checkpoint(**files)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("given", "names"), [("de", {}), ("en", {}), ("de", {"source": "deu", "target": "eng"})]
)
def test_a_forgotten_dictionary_of_the_same_size_is_noticed(forward, tmp_path, given, names):
    entries = list(read_lines(forward.folder / "dict.de.txt"))
    write_lines(tmp_path / "dict.de.txt", entries)
    write_lines(tmp_path / "dict.en.txt", entries[::-1])
    files = forward.folder / "model.pt", tmp_path / f"dict.{given}.txt", forward.folder / "subwords.model"
    with pytest.raises(UserError, match=r"differs from .* the target's with --target-dictionary"):
        import_checkpoint(*files, tmp_path / "model", **names)


def test_files_that_are_not_the_checkpoints_are_refused_with_both_names(stock, imported, tmp_path):
    files = stock.files("forward") | {"output": tmp_path / "model"}
    (tmp_path / "cut.pt").write_bytes(files["checkpoint"].read_bytes()[:5000])
    for change, message in [
        (
            {"target_dictionary": None},
            r"dict.de.txt is not the dictionary of .*checkpoint_last.pt.*--target-dictionary",
        ),
        ({"subwords": stock.subwords["spm"]}, r"dict.de.txt is not a dictionary of .*own.model"),
        (
            {"dictionary": files["target_dictionary"], "target_dictionary": files["dictionary"]},
            "seem swapped",
        ),
        ({"dictionary": files["subwords"]}, "bpe.codes, line 1, should be a subword and its count"),
        ({"subwords": stock.folder / "test.bpe.de"}, "line 1, is not a merge"),
        ({"checkpoint": tmp_path / "cut.pt"}, "cut.pt is damaged"),
        ({"max_length": 200}, "room for sources of 114"),
        ({"output": imported["forward"]}, "exists already"),
    ]:
        with pytest.raises(UserError, match=message):
            import_checkpoint(**files | change)
    with pytest.raises(UserError, match=r"pieces and .*reverse have different vocabularies"):
        amortized_nmt.load(imported["pieces"], imported["reverse"])


def test_files_saved_on_windows_or_by_fastbpe_give_the_same_vocabulary(stock, imported, tmp_path):
    files = copy.copy(stock.files("forward"))
    counted = [f"{line} 7" for line in files["subwords"].read_text().splitlines()[1:]]
    for name, lines in {
        "subwords": counted,
        "dictionary": files["dictionary"].read_text().splitlines(),
    }.items():
        files[name] = tmp_path / name
        files[name].write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    import_checkpoint(**files, output=tmp_path / "model")
    assert (tmp_path / "model" / "vocabulary.json").read_bytes() == (
        imported["forward"] / "vocabulary.json"
    ).read_bytes()
