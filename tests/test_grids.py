from types import SimpleNamespace

import pytest

from amortized_nmt.evaluation.grids import write_grid
from amortized_nmt.report.tables.training import grids
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.tables import read_tsv


def table_of(folder, methods):
    """Point n has a validation BLEU of 30 + n in one seed, and 32 + n in the other."""
    points = []
    for seed, bleu in ((1, 30), (2, 32)):
        for number, method in enumerate(methods):
            point = folder / f"seed{seed}" / f"point{number}"
            point.mkdir(parents=True)
            for name in (model_folder.WEIGHTS, model_folder.SUBWORDS):
                (point / name).touch()
            run = {"seed": seed, "settings": {}, "method": method, "selected": {"valid_bleu": bleu + number}}
            model_folder.write_description(
                point, model_folder.ModelDescription("de", "en", 9, "", [], {}, run)
            )
            points.append(point)
    write_grid(points, folder / "grid.tsv")
    results = SimpleNamespace(summary={"grids": {"rl": read_tsv(folder / "grid.tsv")}}, data_name="toy")
    return [row[1:4] for row in grids(results).rows]


@pytest.mark.parametrize(
    ("key", "earlier", "other"), [("optimiser", "adam", "soap"), ("synthetic_share", 0, 0.5)]
)
def test_a_point_that_was_trained_before_a_setting_existed_shows_what_it_had(tmp_path, key, earlier, other):
    recorded = {"optimiser": "adam", "synthetic_share": 0} | {key: other}
    assert table_of(tmp_path, [{}, recorded]) == [
        [f"{key} {earlier}", "", "31.00"],
        [f"{key} {other}", "yes", "32.00"],
    ]


def test_points_with_one_label_are_not_averaged(tmp_path):
    assert [row[2] for row in table_of(tmp_path, [{}, {}, {}])] == ["31.00", "32.00", "33.00"]
