"""The items of `snakemake --report`, each with its own title and note as a caption."""

import re
import shutil
from pathlib import Path

from amortized_nmt.report.contents import Section
from amortized_nmt.report.figures.chart import Chart
from amortized_nmt.report.table import Table, visible
from amortized_nmt.stored.atomic import publishing


def write_gallery(sections: list[Section], report: Path, gallery: Path) -> None:
    """Copies in one folder, because a rule cannot name beforehand all the items that a study will have."""
    with publishing(gallery) as draft:
        (draft / "captions").mkdir(parents=True)
        for section in sections:
            items: list[tuple[str, Table | Chart]] = [
                (f"tables/{name}.tsv", each) for name, each in section.tables.items() if each
            ]
            items += [(f"figures/{name}.png", each) for name, each in section.figures.items() if each]
            for file, item in items:
                (folder := draft / "items" / section.title).mkdir(parents=True, exist_ok=True)
                shutil.copy(report / file, folder)
                caption = f"**{_rst(item.title)}**\n\n{_rst(item.note)}\n"
                (draft / "captions" / f"{Path(file).name}.rst").write_text(caption, encoding="utf-8")


def _rst(text: str) -> str:
    return re.sub(r"[^\w\s]|_", r"\\\g<0>", visible(text))
