"""Sentences stay text in LaTeX, Markdown and spreadsheets."""

import html
import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from amortized_nmt.report.contents import sections_of
from amortized_nmt.report.latex import latex
from amortized_nmt.report.results import read_results
from amortized_nmt.report.sweep import read_sweep
from amortized_nmt.report.table import Table, visible
from amortized_nmt.report.tables.sweep import build_sweep_tables
from amortized_nmt.stored.tables import read_tsv
from programs import program
from stored_study import AWKWARD, SEVEN, StoredStudy
from tiny import ROOT

SENTENCES = Table("title", "a * and a *", ["sentence"], [[each] for each in AWKWARD[:9]], prose=True)


def compiled(folder, tables, columns="onecolumn"):
    """The log, and the text of the pages."""
    body = "\\clearpage\n".join(latex(table, f"a_study:{number}") for number, table in enumerate(tables))
    preamble = (
        rf"\documentclass[{columns}]{{article}}\usepackage[T1]{{fontenc}}\usepackage{{booktabs,graphicx}}"
    )
    (folder / "all.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}\n")
    words = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    pages = subprocess.run([program("pdftotext"), "-layout", "all.pdf", "-"], cwd=folder, capture_output=True)
    return (folder / "all.log").read_text(errors="replace"), pages.stdout.decode()


@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_every_table_compiles_and_fits_its_page(tmp_path, columns):
    more = ["q_bsr", "q_references", "kd_int8", *(f"external_{number}" for number in range(6))]
    study = StoredStudy([*SEVEN, *more], sentences=1, tests=("test", "news"), learned=["bleurt", "comet"])
    study.summary["published"] = "iwslt14_de_en"
    study.texts["test"]["translations"] = {
        system: [text] for system, text in zip(study.systems, AWKWARD, strict=False)
    }
    tables = [
        each for part in sections_of(study.read(tmp_path), None) for each in part.tables.values() if each
    ]
    sweep = {path.name: path for path in (ROOT / "results" / "published" / "multi30k_mrt").iterdir()}
    tables += build_sweep_tables(
        read_sweep(read_results(sweep), sweep["passes.tsv"], sweep["controls.tsv"])
    ).values()
    latin = ["".join(map(chr, range(start, start + 32))) for start in range(0, 0x240, 32)]
    tables.append(Table("Latin", "–—‘’‚“”„‹›…€", ["letters"], [["[a]"], ["*"], *([each] for each in latin)]))
    tables.append(Table("Tall", "", ["number"], [[str(number)] for number in range(2000)]))
    tables.append(
        Table("Tall and wrapped", "", ["setting", "value"], [["url", "0123abcdef" * 30]] * 70, labels=2)
    )
    log, text = compiled(tmp_path, tables, columns)
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
    for shown in [
        r"\input{missing}",
        "$x^2$ & 100% #1",
        "-2 -- or ,,3 <<x>>",
        "[U+FB01]ne",
        "[U+1F600]",
        "1999",
    ]:
        assert shown in text


def test_a_label_refers_to_its_tables_first_part(tmp_path):
    compiled(tmp_path, [SENTENCES, Table("Tall", "", ["number"], [["1"]] * 100), SENTENCES])
    labels = re.findall(r"newlabel\{tab:a_study:(\d)\}\{\{(\d)\}", (tmp_path / "all.aux").read_text())
    assert labels == [("0", "1"), ("1", "2"), ("2", "5")]


def test_unicode_engines_are_given_the_character():
    source = latex(Table("γ", "", ["a"], [["γάτα 漢"]]), "a")
    assert r"\nmtchar{03B3}{γ}\nmtchar{03AC}{ά}" in source
    assert r"\nmtchar{6F22}{漢}" in source
    assert r"\caption{$\gamma$}" in source


def test_markdown_renders_each_sentence_as_it_is():
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(SENTENCES.markdown())
    cells = re.findall(r"<td>([^<]*)</td>", rendered)
    assert list(map(html.unescape, cells)) == list(map(visible, AWKWARD[:9]))
    assert "<p>a * and a *</p>" in rendered


@pytest.mark.parametrize(
    ("sentence", "cell"),
    [
        *((each, f"'{each}") for each in [*AWKWARD[:4], " =1"]),
        (AWKWARD[4], "tab[U+0009]here, return[U+000D]there, separator[U+2028]there"),
        ('"a" = b', '"a" = b'),
    ],
)
def test_a_sentence_is_one_cell_and_no_formula(tmp_path, sentence, cell):
    Table("", "", ["score", "sentence"], [["-1.50", sentence]], prose=True).write_tsv(tmp_path / "table")
    assert read_tsv(tmp_path / "table") == [{"score": "-1.50", "sentence": cell}]
