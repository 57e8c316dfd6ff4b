"""The package is laid out as docs/architecture.md says, and the manual's links lead somewhere."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "workflow_scripts" / "amortized_nmt"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def documented_parts():
    """From the top of the table down."""
    section = (ROOT / "docs" / "architecture.md").read_text().split("## The package")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [name for cell in cells for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)]


def imports_of(part):
    """(file, dotted name), also from within functions."""
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((str(file.relative_to(PACKAGE)), start + each.name) for each in node.names)


def test_the_table_has_every_part_once():
    parts = [path.stem for path in PACKAGE.glob("[!_]*") if path.suffix == ".py" or any(path.glob("*.py"))]
    assert sorted(documented_parts()) == sorted(parts)


def test_imports_point_down_the_table():
    parts = documented_parts()
    upward = [
        (file, name)
        for place, part in enumerate(parts)
        for file, name in imports_of(part)
        if f"{name}.".startswith(tuple(f"amortized_nmt.{above}." for above in parts[:place]))
    ]
    assert not upward


@pytest.mark.parametrize(
    ("library", "importers"),
    [
        ("snakemake", ()),
        ("fairseq", ("training/", "students/", "nat/", "importing/")),
        ("triton", ("search/gpu/",)),
    ],
)
def test_a_library_stays_in_its_parts(library, importers):
    files = {
        file
        for part in documented_parts()
        for file, name in imports_of(part)
        if name.split(".")[0] == library
    }
    assert not {file for file in files if not file.startswith(importers)}


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_every_preset_is_in_the_manual_and_in_the_help_of_init():
    for file in (ROOT / "docs" / "settings.md", PACKAGE / "cli" / "main.py"):
        words = set(re.findall(r"\w+", file.read_text()))
        assert {preset.stem for preset in ROOT.glob("studies/*.yaml")} <= words, file


def readme_section(title):
    return (ROOT / "README.md").read_text().split(f"## {title}")[1].split("\n## ")[0].replace("−", "-")


def table_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def published_tables(study):
    return ROOT / "results" / "published" / study / "tables"


def test_the_readmes_results_are_those_of_the_published_studies():
    results, tables = readme_section("Results"), published_tables("multi30k_full")
    published = table_rows((tables / "main.md").read_text())
    main = {system: (bleu, reward, gap) for system, bleu, _, reward, gap, *_ in published}
    rows = re.findall(r"^\| `(\w+)` \| (.*) \| (.*) \| (.*) \|$", results, re.MULTILINE)
    assert rows and rows == [(row[0], *main[row[0]]) for row in rows]

    passages = []
    for study, pattern in [
        ("multi30k_seeds", r"\[three seeds\].*"),
        ("multi30k_rl_seeds", r"\[two more seeds\].*"),
        ("multi30k_students", r"\[Two seeds of all five students\].*\n.*"),
        ("multi30k_long", r"\[better teachers\].*"),
        ("multi30k_long_seeds", r"\[Two further seeds\].*"),
        ("multi30k_long_seeds", r"\[two other seeds\].*"),
        ("multi30k_polished", r"\[polished teachers\].*\n.*"),
    ]:
        (text,) = re.findall(pattern, results)
        passages.append((study, text))
        results = results.replace(text, "")
    for study, text in [*passages, ("multi30k_full", results)]:
        sources = published_tables(study).glob("paired_bleu.md" if study == "multi30k_seeds" else "*.md")
        claims = re.findall(r"[+-]?\d+\.\d+(?: \[.*?\])?|\d+% \[.*?\]", text)
        everything = "".join(path.read_text() for path in sources)
        everything = re.sub(r" \(\d+\.\d+\)(?= \[)", "", everything)  # the deviation over seeds
        assert not [claim for claim in claims if claim not in everything]


def test_the_readmes_speeds_are_those_of_the_benchmarks_tables():
    sections = (ROOT / "docs" / "search-speed.md").read_text().split("\n### ")[1:]
    speeds = table_rows(readme_section("Speed"))[1:]
    for row, section in zip(speeds, sections, strict=True):
        rates = section[section.index("| engine") :].split("\n\n")[0]
        at_50 = {(cells[0], cells[1]): cells[-2] for cells in table_rows(rates)}
        columns = [(engine, each) for each in ("fp32", "int8") for engine in ("CTranslate2", "ours, pruned")]
        assert row[1:] == [at_50[column] for column in [("stock fairseq", "fp32"), *columns]]


@pytest.mark.parametrize(("processor", "column"), [("AMX", 2), ("AVX2 alone", -2)])
def test_the_readmes_other_margins_are_those_of_the_benchmarks_tables(processor, column):
    page = (ROOT / "docs" / "search-speed.md").read_text()
    section = page.split(f"## With {processor}")[1].split("\n## ")[0]
    rates = section[section.index("| engine") :].split("\n\n")[0]
    at_50 = {cells[0]: float(cells[column]) for cells in table_rows(rates) if cells[1] == "fp32"}
    margin = at_50["ours, pruned"] / at_50["stock fairseq"]
    assert f"{processor}, ours is {margin:.1f} times stock fairseq." in readme_section("Speed")


def test_every_way_to_install_asks_for_the_same_uv():
    places = ["README.md", "Makefile", "envs/workflow.post-deploy.sh"]
    bounds = [set(re.findall(r"uv<[\d.]+", (ROOT / place).read_text())) for place in places]
    assert len(bounds[0]) == 1 and bounds == [bounds[0]] * len(places)
