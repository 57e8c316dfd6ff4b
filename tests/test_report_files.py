"""`amortized-nmt report`: which files it writes, removes and refuses."""

import re
import shutil

import pytest
from matplotlib.figure import Figure

from amortized_nmt.cli.report import rebuild_report
from amortized_nmt.errors import UserError
from amortized_nmt.report import figure_files, table_files
from amortized_nmt.report.figures.chart import Chart
from amortized_nmt.report.figures.speed import quality_against_speed
from stored_study import StoredStudy


def test_a_smaller_study_gets_a_smaller_report_in_place_of_the_last(tmp_path):
    study = StoredStudy(["external_a"], seeds=1)
    study.summary["models"] = []
    study.write(tmp_path)
    (tmp_path / "sentences.json").unlink()  # as in a published study
    stale = ["tables/examples.tex", "tables/paired_comet.md", "tables/mrt_risks.tsv", "figures/curves.svg"]
    for name in [*stale, "tables/mine.md"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    rebuild_report([tmp_path])
    assert [name for name in stale if (tmp_path / name).exists()] == []
    assert {path.name for path in tmp_path.glob("*/*")} > {
        *table_files(False),
        *figure_files(False),
        "mine.md",
    }
    assert not [path for path in tmp_path.glob("tables/*") if re.search(r"\b(nan|None)\b", path.read_text())]
    page = (tmp_path / "report.html").read_text()
    assert "BLEURT and COMET are off." in page
    assert "<script" not in page


def test_the_same_scores_give_the_same_bytes(tmp_path):
    results = StoredStudy(["greedy"]).read(tmp_path)
    assert quality_against_speed(results).files == quality_against_speed(results).files


def test_several_studies_are_written_to_a_folder_of_their_own(tmp_path):
    studies = [tmp_path / "a", tmp_path / "b"]
    for folder in studies:
        StoredStudy().write(folder)
    rebuild_report(studies, tmp_path / "both")
    assert {path.name for path in tmp_path.glob("both/tables/bleu.*")} == {"bleu.md", "bleu.tex", "bleu.tsv"}
    assert '">2. toy (de → en, synthetic data)</th>' in (tmp_path / "both" / "report.html").read_text()
    for output, message in [
        (None, "add -o DIR"),
        (studies[1], "holds a study"),
        (studies[0] / "tuning.tsv", "a file"),
    ]:
        with pytest.raises(UserError, match=message):
            rebuild_report(studies, output)
    assert not list(tmp_path.glob("[ab]/tables"))


def test_a_missing_foreign_or_damaged_file_is_refused(tmp_path):
    study = StoredStudy()
    study.write(tmp_path)
    shutil.copy(tmp_path / "tuning.tsv", tmp_path / "sentences.json")
    with pytest.raises(UserError, match=r"sentences\.json is damaged, or from another run"):
        rebuild_report([tmp_path])
    (tmp_path / "lengths.tsv").unlink()
    with pytest.raises(UserError, match=r"has no lengths\.tsv"):
        rebuild_report([tmp_path])
    study.summary["tuned"] = None
    study.write(tmp_path)
    with pytest.raises(UserError, match=r"a stored file in .* is damaged"):
        rebuild_report([tmp_path])


def test_noise_in_the_layouts_last_digits_does_not_reach_the_files():
    def files(noise):
        figure = Figure(figsize=(3, 3), layout="constrained")
        figure.get_layout_engine().set(h_pad=0.0417 + noise)  # inches
        for part in figure.subfigures(2):
            part.suptitle("title")
            part.subplots().plot([1, 3, 2])
        return Chart("", "", figure).files

    assert files(0) == files(1e-7) != files(0.01)
