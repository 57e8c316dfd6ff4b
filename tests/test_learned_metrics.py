"""BLEURT and COMET against their own libraries, on tiny random checkpoints of the real architectures."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest

from amortized_nmt.corpus.text import write_lines
from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.learned import environment, scoring
from amortized_nmt.learned.checkpoints import fetch_checkpoint
from amortized_nmt.learned.environment import install_metrics, overlay_folder, overlay_variables
from amortized_nmt.learned.scoring import score_translations
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.tables import read_tsv
from tiny import ROOT
from workflows import change_config, rules_run, run

LONG = "the quick brown fox jumps over a lazy dog "
MARKERS = "a [SEP] dog [CLS] <pad> </s> [UNK] runs"
# The source, the reference, and two systems' translations.
ROWS = [
    ("ein Hund rennt", "a dog runs", "a dog runs", "a dog runs"),
    ("zwei Kinder spielen im Park", "two children play in the park", "two kids play", "The park plays."),
    ("ein Mann liest", "a man reads", "", "a man reads a book"),
    ("", "a woman sings", "a woman is singing", "she sings"),
    ("eine Katze", "", "a cat", "the cat"),
    ("", "", "", "nothing"),
    ("  Leerraum\t", "white space ", " white\tspace  ", "white\u2028space\rand more"),
    ("Größe 😀 猫", "size 😀 猫 \u202eדג", '"size", =1+1 \\n', "<script>nan</script>"),
    ("Marken", "a dog runs", MARKERS, "markers"),
    ("lang " * 700, "a short one", LONG * 70, "short too"),
    ("lang", LONG * 70, "a fox " + LONG * 80, "a dog " + LONG * 50),
]
TRIPLES = [(row[0], row[system], row[1]) for system in (2, 3) for row in ROWS]
METRICS = ["bleurt", "comet"]


def close_to(scores):
    return pytest.approx(scores, abs=1e-5)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The sentences, the checkpoints, and a hub cache that is all that the tests can reach."""
    if not overlay_folder().is_dir():
        stop = pytest.fail if "CI_REQUIRES_TOOLS" in os.environ else pytest.skip
        stop("the metrics' libraries are not installed: python -m amortized_nmt.learned.environment")
    folder = tmp_path_factory.mktemp("learned") / "it's a $folder"
    write_json(folder / "triples.json", TRIPLES)
    for name, lines in zip(
        ["sources", "references", "first", "second"], zip(*ROWS, strict=True), strict=True
    ):
        write_lines(folder / name, lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(folder / "home"))
        patch.setenv("HF_HUB_CACHE", str(folder / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        builder = Path(__file__).with_name("metric_checkpoints.py")
        variables = overlay_variables(overlay_folder())
        done = subprocess.run(
            [sys.executable, builder, folder], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        yield folder


@pytest.fixture(scope="module")
def expected(root):
    return read_json(root / "expected.json")


@pytest.fixture(scope="module")
def records(root):
    """One metric comes from a folder, and the other by its name on the hub."""
    fetch_checkpoint("bleurt", str(root / "bleurt"), root / "bleurt.json")
    fetch_checkpoint("comet", "tiny/comet", root / "comet.json")
    return {metric: root / f"{metric}.json" for metric in METRICS}


def score(root, metric, record, folder, translations=None):
    translations = translations or [root / "first", root / "second"]
    outputs = [folder / f"{file.name}.tsv" for file in translations]
    score_translations(metric, record, root / "sources", root / "references", translations, outputs, "cpu")
    return [float(row["score"]) for output in outputs for row in read_tsv(output)]


def assert_told_apart(scores):
    """Only the two systems' equal first lines score alike, so a line out of place cannot pass."""
    ordered = sorted(scores[1:])
    assert min(high - low for low, high in pairwise(ordered)) > 1e-4


def test_bleurt_equals_the_port_and_encodes_as_google_does(root, records, expected, tmp_path):
    ours = score(root, "bleurt", records["bleurt"], tmp_path)
    assert_told_apart(ours)
    assert ours == close_to(expected["google"])
    compared = zip(TRIPLES, ours, expected["bleurt"], strict=True)
    assert [line for (_, line, _), our, theirs in compared if our != close_to(theirs)] == [MARKERS]


def test_comet_equals_predict_and_its_chatter_goes_to_the_log(
    root, records, expected, tmp_path, caplog, capfd
):
    with caplog.at_level(logging.INFO):
        ours = score(root, "comet", records["comet"], tmp_path)
    assert_told_apart(ours)
    assert ours == close_to(expected["comet"])
    assert {entry.name for entry in caplog.records if "frozen" in entry.message} == {"learned_metrics"}
    assert capfd.readouterr() == ("", "")


def test_bleurt_from_the_hub_as_safetensors(expected):
    assert expected["our safetensors"] == close_to(expected["google"])


def test_comet_with_its_own_encoder_folder_and_the_sparsemax_patch(expected):
    assert expected["our patched"] == close_to(expected["patched"])
    assert expected["patched"] != close_to(expected["comet"])


def test_lower_casing_reaches_translations_and_references_alone(records, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "amortized_nmt.learned.scoring.ask_worker", lambda _, triples, **__: asked.extend(triples) or [0]
    )
    files = [tmp_path / name for name in ("Quelle", "Reference", "Output")]
    for file in files:
        file.write_text(f"{file.name}\n")
    score_translations("comet", records["comet"], *files[:2], files[2:], [tmp_path / "scores"], "cpu", True)
    assert asked == [("Quelle", "output", "reference")]


def test_signatures_name_the_weights_and_no_path(root, records):
    def checksum(file):
        return hashlib.sha256((root / file).read_bytes()).hexdigest()[:12]

    bleurt, comet = (read_json(records[metric]) for metric in METRICS)
    assert bleurt["folder"] == str(root / "bleurt")
    assert re.match(
        r"metric:bleurt\|folder:bleurt\|files:[0-9a-f]{12}\|"
        rf"weights:{checksum('bleurt/pytorch_model.bin')}\|bleurt-pytorch:0\.",
        bleurt["signature"],
    )
    assert comet["signature"].startswith(
        "metric:comet|hub:tiny/comet|revision:c0ffee42c0ff|"
        f"weights:{checksum('comet/checkpoints/model.ckpt')}|unbabel-comet:2."
    )
    assert str(root) not in bleurt["signature"] + comet["signature"]


@pytest.mark.parametrize("metric", METRICS)
def test_spoiled_weights_are_refused(root, expected, metric):
    reasons = {
        "missing": "lacks 1 of the model's weights",
        "spare": "no place for, such as one.more.layer",
        "shape": "size mismatch",
        "nan": "gives the score nan",
        "code": "could run code",
        "cut": "cannot load",
    }
    for fault, reason in reasons.items():
        message = expected["refusals"][metric][fault]
        assert message.startswith(f"evaluation.{metric}: ") and reason in message
    assert not (root / "code-ran").exists()


@pytest.mark.parametrize(
    ("metric", "name", "reason"),
    [
        ("bleurt", "./no/such/folder", "is not a folder"),
        ("comet", "tiny/absent", "Check the name and the network"),
        ("bleurt", "tiny/encoder", "its model_type is 'xlm-roberta'"),
        ("comet", "tiny/bleurt", "has no hparams.yaml"),
    ],
)
def test_a_wrong_name_is_refused(root, tmp_path, metric, name, reason):
    with pytest.raises(UserError, match=rf"^evaluation\.{metric}: {name} .*{reason}"):
        fetch_checkpoint(metric, name, tmp_path / "record.json")
    assert not (tmp_path / "record.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("regression_metric", "referenceless_regression_metric", "not a COMET regression with references"),
        ("tiny/encoder", "tiny/absent", "needs its encoder's tokenizer and config"),
    ],
)
def test_another_kind_of_comet_is_refused(root, tmp_path, old, new, reason):
    hparams = shutil.copytree(root / "comet", tmp_path / "comet") / "hparams.yaml"
    hparams.write_text(hparams.read_text().replace(old, new))
    with pytest.raises(UserError, match=reason):
        fetch_checkpoint("comet", str(hparams.parent), tmp_path / "record.json")


def test_a_record_that_is_no_longer_true_is_refused(root, records, tmp_path):
    with pytest.raises(UserError, match="describes a checkpoint of bleurt"):
        score(root, "comet", records["bleurt"], tmp_path)
    record = tmp_path / "record.json"
    write_json(record, read_json(records["bleurt"]) | {"overlay": "older"})
    with pytest.raises(UserError, match="libraries have changed"):
        score(root, "bleurt", record, tmp_path)
    folder = shutil.copytree(root / "bleurt", tmp_path / "bleurt")
    record.write_text(records["bleurt"].read_text().replace(str(root / "bleurt"), str(folder)))
    shutil.copy(root / "bleurt-nan" / "pytorch_model.bin", folder)
    with pytest.raises(UserError, match=r"pytorch_model\.bin has changed"):
        score(root, "bleurt", record, tmp_path)


def test_a_wrong_line_count_is_refused_with_both_counts(root, records, tmp_path):
    write_lines(tmp_path / "short", ["a dog"])
    with pytest.raises(UserError, match=rf"short has 1 lines but .* has {len(ROWS)}"):
        score(root, "bleurt", records["bleurt"], tmp_path, [root / "first", tmp_path / "short"])


def test_equal_triples_are_scored_once_and_nan_writes_nothing(root, records, tmp_path, monkeypatch):
    def nan_for_the_last(task, triples, **_):
        assert sorted(triples) == sorted(set(TRIPLES))
        return ["nan" if triple == TRIPLES[-1] else "0.5" for triple in triples]

    monkeypatch.setattr(scoring, "ask_worker", nan_for_the_last)
    with pytest.raises(ExpectedError, match=rf"score nan to .*second, line {len(ROWS)}$"):
        score(root, "comet", records["comet"], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def pins(tmp_path, monkeypatch):
    """A file of pins for an empty prefix, with no package index."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "prefix"))
    monkeypatch.setattr(environment, "PINS", tmp_path / "pins.txt")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    return environment.PINS


def write_wheel(folder, modules):
    file = folder / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        for module in modules:
            wheel.writestr(f"{module}.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return file


def test_the_overlay_is_installed_once_for_each_set_of_pins(pins, tmp_path):
    wheel = write_wheel(tmp_path, ["bleurt_pytorch", "comet", "entmax"])
    pins.write_text(f"{wheel}\n")
    install_metrics()
    assert (overlay_folder() / "comet.py").is_file()
    wheel.unlink()
    install_metrics()
    pins.write_text("tiny==2\n")
    with pytest.raises(UserError, match="cannot install the packages"):
        install_metrics()


def test_an_overlay_that_does_not_import_is_not_kept(pins, tmp_path):
    pins.write_text(f"{write_wheel(tmp_path, ['bleurt_pytorch'])}\n")
    with pytest.raises(UserError, match=r"(?s)do not import.*No module named 'comet'"):
        install_metrics()
    assert not overlay_folder().exists()


def test_a_studys_tables_have_the_scores_times_100_under_a_signature_of_every_file(root, records, tmp_path):
    checkpoint = shutil.copytree(root / "bleurt", tmp_path / "bleurt")
    with (checkpoint / "config.json").open("a") as file:
        file.write("\n")
    shutil.copy(ROOT / "studies" / "smoke.yaml", tmp_path / "config.yaml")
    settings = {"systems": ["greedy"], "rerank": {"gamma": 0.5, "beam": 2}}
    change_config(tmp_path, lambda config: config.update(settings))
    change_config(tmp_path, lambda config: config.setdefault("evaluation", {}).update(bleurt="bleurt"))
    assert "learned_metric" in rules_run(run(tmp_path))
    results = tmp_path / "results" / "smoke"
    lines = [float(row["score"]) for row in read_tsv(results / "learned/bleurt/seed1/test/greedy.tsv")]
    (row,) = [
        row
        for row in read_tsv(results / "intervals.tsv")
        if (row["system"], row["split"], row["metric"]) == ("greedy", "test", "bleurt")
    ]
    assert float(row["mean"]) == pytest.approx(100 * sum(lines) / len(lines))
    ours, original = (
        each.split("|") for each in (row["signature"], read_json(records["bleurt"])["signature"])
    )
    assert [each.split(":")[0] for each in ours if each not in original] == ["files"]
    assert f"BLEURT: {row['signature']}. BLEURT is multiplied" in (results / "tables/main.md").read_text()
