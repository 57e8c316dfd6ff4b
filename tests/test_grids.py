from types import SimpleNamespace

import pytest

from amortized_nmt.evaluation.grids import write_grid
from amortized_nmt.report.tables.training import grids
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.tables import read_tsv


def table_of(folder, methods, rewards=(), beam_bleu=0):
    """Point n has a validation BLEU of 30 + n in one seed, and 32 + n in the other. Rewards make it rl's."""
    points, models, student = [], [], "rl" if rewards else "kd"
    for seed, bleu in ((1, 30), (2, 32)):
        for number, method in enumerate(methods):
            point = folder / f"seed{seed}" / f"point{number}"
            point.mkdir(parents=True)
            for name in (model_folder.WEIGHTS, model_folder.SUBWORDS):
                (point / name).touch()
            run = {"seed": seed, "settings": {}, "method": method, "selected": {"valid_bleu": bleu + number}}
            if rewards:
                run["selected"] |= {"valid_reward": rewards[number], "beam_bleu": beam_bleu}
            models.append(run | {"name": student})
            model_folder.write_description(
                point, model_folder.ModelDescription("de", "en", 9, "", [], {}, run)
            )
            points.append(point)
    write_grid(points, folder / "grid.tsv")
    summary = {"grids": {student: read_tsv(folder / "grid.tsv")}, "models": models}
    return grids(SimpleNamespace(summary=summary, methods={student: methods[0]}, data_name="toy"))


@pytest.mark.parametrize(
    ("key", "earlier", "other"), [("optimiser", "adam", "soap"), ("synthetic_share", 0, 0.5)]
)
def test_a_point_that_was_trained_before_a_setting_existed_shows_what_it_had(tmp_path, key, earlier, other):
    recorded = {"optimiser": "adam", "synthetic_share": 0} | {key: other}
    assert [row[1:4] for row in table_of(tmp_path, [{}, recorded]).rows] == [
        [f"{key} {earlier}", "", "31.00"],
        [f"{key} {other}", "yes", "32.00"],
    ]


def test_points_with_one_label_are_not_averaged(tmp_path):
    assert [row[3] for row in table_of(tmp_path, [{}, {}, {}]).rows] == ["31.00", "32.00", "33.00"]


@pytest.mark.parametrize(
    ("selections", "beam_bleu", "chosen", "note_end"),
    [
        (["reward"] * 3, 32, 0, "the best reward does."),
        (["guarded"] * 3, 32, 1, "beam's BLEU of 32.00, if there are any."),
        (["bleu"] * 3, 32, 2, "becomes the student."),
        (["reward", "bleu", "bleu"], 32, 1, "beam's BLEU of 32.00, if there are any."),
        (["guarded"] * 3, 34, 2, "beam's BLEU of 34.00, if there are any."),
    ],
)
def test_a_grid_of_rl_chooses_as_its_points_do(tmp_path, caplog, selections, beam_bleu, chosen, note_end):
    table = table_of(tmp_path, [{"selection": each} for each in selections], [-1, -2, -3], beam_bleu)
    assert [row[2] for row in table.rows].index("yes") == chosen
    assert table.note.endswith(note_end)
    assert ("no point reached beam's" in caplog.text) == (beam_bleu == 34)


def test_a_grid_that_an_earlier_release_guarded_is_not_said_to_follow_the_reward(tmp_path):
    table_of(tmp_path, [{"selection": "guarded"}] * 2, [-1, -2], 32)
    model = {"name": "rl", "selected": {"beam_bleu": 32}}
    summary = {"grids": {"rl": read_tsv(tmp_path / "grid.tsv")}, "models": [model]}
    table = grids(SimpleNamespace(summary=summary, methods={"rl": {"selection": "reward"}}, data_name="toy"))
    assert "at least beam's BLEU" in table.note
