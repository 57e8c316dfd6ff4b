"""The tables of minimum risk training, on scores made up so that each cell can be worked out."""

import json
import statistics

import numpy
import pytest
import sacrebleu

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.passes import write_passes
from amortized_nmt.report.results import Results
from amortized_nmt.report.sweep import Difference, Point, Sweep
from amortized_nmt.report.tables.sweep import build_sweep_tables
from amortized_nmt.settings.schema import BleuForLanguage
from amortized_nmt.stored.tables import read_tsv

METHODS = {
    "nat": {},
    "nat_mlm": {"alpha": 0},
    "nat_flat": {"alpha": 0.5, "select": "multinomial", "risk": "constant"},
    "nat_drawn": {"alpha": 0.5, "select": "nucleus", "risk": "gleu"},
    "nat_best": {"alpha": 0.75, "select": "argmax", "risk": "bleu"},
}
TEST = {  # at 1, 2 and 4 passes
    "nat": [10, 21, 20],
    "nat_mlm": [10, 21, 21],
    "nat_flat": [5, 6, 19.9],
    "nat_drawn": [9, 20, 22],
    "nat_best": [21.5, 25, 24],
}
VALID = {"nat": 1, "nat_mlm": 9, "nat_flat": 8, "nat_drawn": 3, "nat_best": 2}


@pytest.fixture
def tables():
    summary = {
        **{"study": "made up", "source": "de", "target": "en", "synthetic": True, "seeds": [1]},
        **{"sentences": {"valid": 1, "test": 1}, "bootstrap_samples": 100, "cleaning": {"held_out_kept": 0}},
        "models": [
            {"name": name, "method": method, "selected": {"updates": 7}} for name, method in METHODS.items()
        ],
        "refinement": {"passes": 4, "length_beam": 1, "data": dict.fromkeys(METHODS, "bsr")},
    }
    points, differences = {}, {}
    for model, curve in TEST.items():
        for passes, value in zip((1, 2, 4), curve, strict=True):
            for metric in ("bleu", "chrf++", "gleu"):
                points[model, "test", passes, metric] = Point(value, value - 2, value + 2, 1)
                points[model, "valid", passes, metric] = Point(VALID[model], 0, 0, 1)
                differences[model, "nat", "test", passes, metric] = Difference(passes, -1, 9, 0.5)
                differences[model, "nat_mlm", "test", passes, metric] = Difference(-passes, -9, 0, None)
    return build_sweep_tables(Sweep(Results(summary, {}, {}, []), points, differences))


def test_bold_is_within_two_standard_errors_of_the_best(tables):
    table = tables["mrt_risks"]
    assert [row[1] for row in table.rows[:5]] == ["nat", "nat_mlm", "nat_flat", "nat_drawn", "nat"]
    assert [(row, 3) in table.bold for row in range(4)] == [True, True, False, True]
    assert "| **22.00 (1.00)** |" in table.markdown()


def test_passes_to_reach_the_best_and_to_beat_the_pretrained_models(tables):
    assert [[row[1], *row[3:]] for row in tables["mrt_alpha"].rows if row[0] == "test"] == [
        ["nat", "21.00 [19.00, 23.00]", "2", ""],
        ["nat_mlm", "21.00 [19.00, 23.00]", "2", "never"],
        ["nat_best", "25.00 [23.00, 27.00]", "2", "1"],
    ]


def test_the_compared_variant_is_chosen_on_validation_and_is_no_control(tables):
    table = tables["mrt_control"]
    assert table.title.startswith("Gain of nat_drawn ")
    cells = dict(zip(table.header, table.rows[1], strict=True))
    assert cells["BLEU over nat_mlm"] == "-2.00 [-9.00, +0.00]"
    assert cells["chrF++ over nat"] == "+2.00 (0.50) [-1.00, +9.00]"
    assert "apart from the constant risk" in table.note


def test_a_difference_is_paired_and_averaged_over_seeds(corpus, tmp_path):
    references = corpus.texts["test"][1]
    lines = list(read_lines(references))
    outputs = [
        [" ".join(line.split()[: 3 + extra + number % 5]) for number, line in enumerate(lines)]
        for extra in (0, 2, 1, 2)
    ]
    files = [tmp_path / f"{number}.json" for number in range(4)]
    for file, output in zip(files, outputs, strict=True):
        file.write_text(json.dumps({4: output}))
    given = ["nat", "nat_a"], [1, 2], ["test"], ["nat_a:nat"], [references], files
    write_passes(*given, BleuForLanguage(language="en"), 120, tmp_path / "passes", tmp_path / "controls")

    def gains(rows):
        bleu = [
            sacrebleu.corpus_bleu([each[row] for row in rows], [[lines[row] for row in rows]]).score
            for each in outputs
        ]
        return [bleu[2] - bleu[0], bleu[3] - bleu[1]]

    def gain(rows):
        return statistics.mean(gains(rows))

    drawn = sorted(map(gain, numpy.random.default_rng(12345).choice(len(lines), (120, len(lines)))))
    (row,) = [row for row in read_tsv(tmp_path / "controls") if row["metric"] == "bleu"]
    found = [float(row[name]) for name in ("difference", "low", "high")]
    assert found == pytest.approx([gain(range(len(lines))), drawn[3], drawn[-4]])
    assert float(row["sd_seeds"]) == pytest.approx(statistics.stdev(gains(range(len(lines)))))
