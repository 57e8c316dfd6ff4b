"""The report's cells, on synthetic stored files whose numbers can be worked out by hand."""

import re

import pytest
from matplotlib.figure import Figure

from amortized_nmt.report import notes
from amortized_nmt.report.figures.curves import training_curves
from amortized_nmt.report.figures.passes import quality_against_passes
from amortized_nmt.report.figures.speed import _speed_axis, quality_against_speed
from amortized_nmt.report.figures.styles import styles_of
from amortized_nmt.report.paper import DATA_SETS, published_cells
from amortized_nmt.report.results import read_results
from amortized_nmt.report.sweep import read_sweep
from amortized_nmt.report.tables import decision, provenance, scores, training, translations
from amortized_nmt.report.tables.paired import paired
from amortized_nmt.report.tables.side_by_side import published, studies_tables
from amortized_nmt.report.tables.sweep import build_sweep_tables
from stored_study import SEVEN, StoredStudy
from tiny import ROOT


def row(table, *labels):
    (found,) = [each for each in table.rows if each[: len(labels)] == list(labels)]
    return found[len(labels) :]


@pytest.mark.parametrize(
    ("metric", "difference", "p", "marks", "shown"),
    [
        ("bleu", 1, 1 / 1001, "*†", "0.001"),
        ("bleu", 1, 1 / 10001, "*†", "0.0001"),
        ("bleu", 1, 50 / 1001, "*†", "0.04995"),
        ("bleu", 1, 0.05, "†", "0.050"),
        ("bleu", -1, 0.05, "†", "0.050"),
        ("bleu", -1, 0.01, "", "0.010"),
        ("bleu", 0, 1, "†", "1.000"),
        ("ter", 1, 0.01, "", "0.010"),
        ("ter", -1, 0.01, "*†", "0.010"),
    ],
)
def test_marks_follow_the_direction_and_the_p_value(tmp_path, metric, difference, p, marks, shown):
    study = StoredStudy()
    study.rows["comparisons.tsv"] = [
        ["kd", baseline, "test", metric, difference, -2, 2, p] for baseline in ("beam", "bsr")
    ]
    cells = row(paired(study.read(tmp_path), metric), "test", "kd")
    assert cells[1:] == [marks, *[f"{difference:+.2f} [-2.00, +2.00]", shown] * 2]


def test_each_baseline_has_its_own_mark_and_columns(tmp_path):
    table = paired(StoredStudy().read(tmp_path), "bleu")
    assert table.header[4:] == ["minus beam", "p against beam", "minus bsr", "p against bsr"]
    assert row(table, "test", "kd") == [
        *("33.00 (0.25)", "*†"),
        *("+2.00 [+0.50, +3.50]", "0.001", "+1.00 [-0.50, +2.50]", "0.200"),
    ]
    assert row(table, "test", "beam")[1:] == ["†", "", "", "-1.00 [-2.50, +0.50]", "0.200"]
    assert [row(table, "test", system)[1] for system in ("greedy", "bsr")] == ["", ""]
    assert "BLEU: nrefs:1|synthetic:bleu|" in table.note


def test_break_even_is_the_preparation_over_the_saving(tmp_path):
    study = StoredStudy(["kd", "bsr", "il", "beam", "q", "kd_int8"])
    study.summary["preparation"] = {
        "kd": {"seconds": 4900, "unit": "core"},  # two threads: 2 / 20 − 2 / 1000 = 0.098 s a sentence
        "il": {"seconds": 590, "unit": "GPU"},  # 1 / 20 − 1 / 1200 = 59 / 1200
        "kd_int8": {"seconds": 1, "unit": "GPU"},
    }
    for timing in study.summary["timings"][-3:]:
        timing["device"] = "another"
    table = decision.break_even(study.read(tmp_path))
    assert table.rows == [
        ["kd", "core-hours", "1.361", "0.556", "27.778", "50,000"],
        ["il", "GPU-hours", "0.164", "0.231", "13.889", "12,000"],
    ]
    assert "left out for q, kd_int8:" in table.note
    assert "kd_int8 on another, 2 threads" in decision.main(study.read(tmp_path)).note


def test_a_student_no_faster_than_bsr_never_breaks_even(tmp_path):
    study = StoredStudy(["bsr", "kd"])
    for each in study.rows["intervals.tsv"]:
        if each[2] == "sentences_per_second":
            each[3] = 20
    assert row(decision.break_even(study.read(tmp_path)), "kd")[-1] == "never"


def test_an_outside_system_has_only_the_cells_that_were_measured(tmp_path):
    results = StoredStudy(["external_a", "greedy"], learned=["comet"]).read(tmp_path)
    main = decision.main(results)
    assert main.header == [
        *("system", "BLEU", "chrF", "reward", "sentences/s", "precision", "batch tokens", "COMET")
    ]
    assert row(main, "external_a") == ["30.00 [29.00, 31.00]", "50.00", "-24.00", "", "", "", "70.00"]
    assert row(main, "greedy")[3:6] == ["1,100.0", "fp32", "4,096"]
    assert re.search(r"Timed on a processor, 2 threads\. [^.]*\. BLEURT is off\.", main.note)
    assert [each[:3] for each in scores.bleu(results).rows] == [
        ["test", "external_a", "30.00 [29.00, 31.00]"],
        ["test", "greedy", "31.00 (0.25) [30.00, 32.00]"],
        ["valid", "greedy", "31.00 (0.25) [30.00, 32.00]"],
    ]


def test_one_system_and_one_seed_leave_out_what_needs_more(tmp_path):
    results = StoredStudy(["kd"], seeds=1).read(tmp_path)
    assert paired(results, "bleu").rows == [["test", "kd", "30.00"], ["valid", "kd", "30.00"]]
    assert decision.break_even(results).rows == []
    absent = [translations.similarity, scores.distillation, scores.trajectories, published]
    assert [make(results) for make in absent] == [None] * 4
    assert paired(results, "bleurt") is None


def test_an_empty_bucket_is_blank_and_a_true_zero_is_not(tmp_path):
    results = StoredStudy(["greedy", "bsr"]).read(tmp_path)
    assert [each[1:] for each in translations.by_source_length(results, "token_rep").rows[:4]] == [
        ["source subwords", "1–5", "6–10", "11–20", "21–40", "41+"],
        ["sentences", "4", "1,200", "9", "0", "2"],
        ["greedy", "", "0.00%", "0.00%", "", "0.00%"],
        ["bsr", "", "0.20%", "0.30%", "", "0.50%"],
    ]
    lengths = translations.by_source_length(results, "mean_length")
    assert row(lengths, "test", "reference") == ["3.50", "8.50", "13.50", "", "43.50"]


def test_similarity_has_each_pair_once(tmp_path):
    table = translations.similarity(StoredStudy(SEVEN[:3]).read(tmp_path))
    assert [table.header, *table.rows] == [
        ["set", "system", "greedy", "beam"],
        ["test", "beam", "89.00", ""],
        ["test", "bsr", "88.00", "86.00"],
    ]


def test_the_ablations_hold_their_own_systems(tmp_path):
    results = StoredStudy([*SEVEN, "q_bsr", "q_int8"]).read(tmp_path)
    assert [each[1] for each in scores.distillation(results).rows] == ["kd_beam", "kd"] * 2
    assert [each[1] for each in scores.trajectories(results).rows] == ["q", "q_bsr"] * 2
    assert row(scores.trajectories(results), "test", "q_bsr") == [
        *("-2.00 (7.00) [-3.00, -1.00]", "-23.00 (7.00) [-24.00, -22.00]", "37.00 (0.25) [36.00, 38.00]")
    ]


def test_examples_are_the_longest_sources_and_a_draw_of_those_not_empty(tmp_path):
    study = StoredStudy(["kd"])
    texts = study.texts["test"]
    texts["source"][8:], texts["source_subwords"] = [""] * 22, [1, 1, 9, 1, 1, 1, 7, 1] + [0] * 22
    rows = translations.examples(study.read(tmp_path)).rows
    assert {each[1] for each in rows if each[2] == "longest"} == {"3", "7"}
    assert {each[1] for each in rows if each[2] == "random"} == {"1", "5"}  # the third draw is line 3
    assert [each[3:] for each in rows if each[1] == "7"] == [
        ["source", texts["source"][6]],
        ["reference", texts["reference"][6]],
        ["kd", texts["translations"]["kd"][6]],
    ]


def test_the_tuning_surface_is_at_the_tuned_weight_of_the_language_model(tmp_path):
    study = StoredStudy()
    study.headers["tuning.tsv"].append("lm_weight")
    study.rows["tuning.tsv"] = [[1, 5, 0.5, 10, 0.0], [1, 5, 0.5, 20, 0.3], [2, 5, 0.5, 23, 0.3]]
    study.summary["tuned"]["lm_weight"] = 0.3
    study.rows["intervals.tsv"].append(["kd", "test", "lm_reward", -50, None, None, 3, None, 2, None])
    results = study.read(tmp_path)
    assert training.tuning(results).rows == [["5", "21.50"]]
    assert row(scores.rewards(results), "test", "kd")[-1] == "-50.00 (2.00)"
    assert "+ γ′ · language model at γ = 0.5, γ′ = 0.3," in decision.main(results).note


def test_imported_teachers_and_the_language_model_show_what_is_known(tmp_path):
    study = StoredStudy(["greedy"], seeds=1)
    forward, lm = study.summary["models"]
    for key in ("settings", "selected", "seconds", "device", "precision"):
        del forward[key]
    forward |= {"imported": True, "curves": {}}
    lm["name"] = "lm"
    del lm["selected"]["valid_bleu"], lm["curves"]["valid_bleu"]
    results = study.read(tmp_path)
    assert training.models(results).rows == [
        ["forward", "imported", "1", "39,469,056", "", "", ""],
        ["lm", "a processor, bf16", "1", "39,469,056", "300", "", "1.5"],
    ]
    assert training.settings(results).rows == [
        ["forward", "512", "4", "1,024", "6", "6", "39,469,056", "", "", ""],
        ["lm", "512", "4", "1,024", "0", "6", "39,469,056", "0.0005", "0.3", "4,096"],
    ]
    assert [axes.get_title() for axes in training_curves(results).figure.axes] == [
        *("training loss", "validation loss")
    ]
    study.summary["models"].pop()
    assert training_curves(study.read(tmp_path)) is None


@pytest.mark.parametrize("shortfall", [0, 0.1])
def test_the_main_table_says_when_rl_missed_beams_bleu_and_signs_its_scores(tmp_path, shortfall):
    study = StoredStudy(["greedy", "rl"], seeds=1)
    kept = study.summary["models"][-1]["selected"]
    kept["beam_bleu"] = kept["valid_bleu"] + shortfall
    results = study.read(tmp_path)
    assert ("below beam's validation BLEU, for seed 1" in decision.main(results).note) == bool(shortfall)
    assert results.signatures["bleu"] in decision.main(results).note


def test_cleaning_counts_and_provenance(tmp_path):
    study = StoredStudy()
    study.summary["cleaning"]["dropped"]["unheard_of"] = 3
    study.summary["cleaning"]["monolingual"] = {"read": 9, "dropped": {"empty": 2}, "kept": 7}
    results = study.read(tmp_path)
    assert row(provenance.cleaning(results), "dropped: unheard_of") == ["3"]
    assert provenance.monolingual(results).rows == [
        ["read", "9"],
        ["dropped: it is empty", "2"],
        ["kept", "7"],
    ]
    assert row(provenance.provenance(results), "run", "commit") == ["0123abc"]
    assert row(provenance.configuration(results), "corpus.source") == ["de"]


def test_published_figures_are_labelled_and_of_the_studys_data_set(tmp_path):
    study = StoredStudy(["greedy", "il", "external_a"], learned=["bleurt"])
    study.summary["published"] = "wmt16_ro_en"
    table = published(study.read(tmp_path))
    assert table.flat_header[1:4] == ["BLEU: ours", "BLEU: published", "BLEURT: ours"]
    assert row(table, "il")[1::2] == ["34.65 (0.07)", "62.35 (0.16)", "-17.2 (30.9)", "-34.3 (45.3)"]
    assert row(table, "external_a")[:2] == ["32.00", ""]


def test_the_papers_rewards_close_the_gaps_that_they_should(tmp_path):
    results = StoredStudy().read(tmp_path)
    results.summary["published"] = next(iter(DATA_SETS))
    forward, reverse = (published_cells(results, f"{each}_reward") for each in ("forward", "reverse"))
    reward = {name: float(forward[name].split()[0]) + 0.9 * float(reverse[name].split()[0]) for name in SEVEN}
    gaps = [(each - reward["greedy"]) / (reward["bsr"] - reward["greedy"]) for each in reward.values()]
    assert [round(100 * gap) for gap in gaps] == [0, 19, 100, 23, -9, 30, 4]


def test_several_studies_have_a_group_of_columns_each(tmp_path):
    first, second = StoredStudy(["kd", "greedy"], seeds=1), StoredStudy(learned=["comet"])
    second.summary |= {"source": "ro", "published": "wmt16_ro_en"}
    tables = studies_tables([first.read(tmp_path), second.read(tmp_path)])
    assert [(re.findall(r"\w+ → \w+", name), count) for name, count in tables["rewards"].groups] == [
        (["de → en"], 2),
        (["ro → en"], 4),
    ]
    assert tables["bleu"].rows[:2] == [
        ["greedy", "31.00", "30.00 (0.25)", "33.23 (0.14)"],
        ["beam", "", "31.00 (0.25)", "33.98 (0.15)"],
    ]
    assert row(tables["distillation"], "kd_beam")[-2:] == ["34.00 (0.25)", "33.22"]
    assert len(tables["comet"].groups) == 1
    assert tables["bleurt"] is None


def test_sixteen_systems_have_sixteen_colours(tmp_path):
    systems = [*SEVEN, "nat", "q_bsr", "kd_int8", *(f"external_{number}" for number in range(6))]
    styles = styles_of(StoredStudy(systems).read(tmp_path))
    assert len({styles[system].colour for system in [*systems, "reference"]}) == 17


def test_speeds_from_another_build_are_flagged(tmp_path):
    study = StoredStudy(["greedy", "kd"], seeds=1)
    for timing in study.summary["timings"]:
        timing["kernels"] = timing["system"] == "greedy"
    note = decision.main(study.read(tmp_path)).note
    assert "greedy on a processor, 2 threads; kd on a processor, 2 threads, without the" in note


@pytest.mark.parametrize(
    ("scores", "origin"),
    [
        ({0.5: 30, 0.9: 30}, "Tuned to"),
        ({0.5: 30}, "Fixed at"),
        ({0.5: 30, 0.9: 31}, "Set in tuned.json"),
        ({0.9: 31}, "Set in tuned.json"),
    ],
)
def test_only_validations_choice_is_called_tuned(tmp_path, scores, origin):
    study = StoredStudy()
    study.rows["tuning.tsv"] = [[1, 20, gamma, bleu] for gamma, bleu in scores.items()]
    results = study.read(tmp_path)
    for table in (training.tuning(results), studies_tables([results])["bleu"]):
        fixed = ", with b fixed" * (origin == "Tuned to")
        assert re.search(rf"{origin}[^.]* γ = 0\.5, b = 20{fixed}\.", table.note)


@pytest.mark.parametrize(("gammas", "ending"), [([0.5], ", with γ fixed."), ([0.5, 0.9], ".")])
def test_a_fixed_gamma_is_named_though_the_beam_was_tuned(tmp_path, gammas, ending):
    study = StoredStudy()
    study.rows["tuning.tsv"] = [[1, beam, gamma, 30] for beam in (5, 20) for gamma in gammas]
    assert f"Tuned to γ = 0.5, b = 20{ending}" in training.tuning(study.read(tmp_path)).note


def test_timings_of_one_architecture_show_how_much_a_speed_varies(tmp_path):
    study = StoredStudy()
    like = study.summary["timings"][0]
    study.summary["timings"] = [
        like | {"system": system, "sentences_per_second": rate}
        for system, rate in {"greedy": 1047, "kd": 3000, "bsr": 50, "il": 1291, "q": 889, "q_int8": 9}.items()
    ]
    for model in study.summary["models"]:
        if model["name"] == "kd":
            model["architecture"] = model["architecture"] | {"decoder_layers": 1}
    assert "(greedy, il, q) range from 889 to 1,291 sentences" in notes.devices_note(study.read(tmp_path))


def test_held_out_text_in_the_training_data_is_noted_beside_the_scores(tmp_path):
    study = StoredStudy()
    study.summary["cleaning"]["held_out_kept"] = 1200
    results = study.read(tmp_path)
    for table in (decision.main, scores.bleu, scores.rewards, scores.distillation, provenance.cleaning):
        assert table(results).note.count("1,200 training pairs share a side") == 1


@pytest.mark.parametrize("other", ["dropout 0.1", "dropout 0.3"])
def test_a_control_with_other_settings_is_noted(tmp_path, other):
    study = StoredStudy()
    study.summary["grids"] = {
        name: [{"settings": "dropout 0", "chosen": "0"}, {"settings": settings, "chosen": "1"}]
        for name, settings in (("kd", "dropout 0.1"), ("kd_beam", other))
    }
    noted = "kd has dropout 0.1; kd_beam has dropout 0.3" in scores.distillation(study.read(tmp_path)).note
    assert noted == (other == "dropout 0.3")


@pytest.mark.parametrize(
    ("method", "said"),
    [
        ({"form": "plain", "trace_decay": 0}, []),
        ({"form": "anchored", "trace_decay": 0}, ["has the form anchored"]),
        ({"form": "plain", "trace_decay": 0.5}, ["has a trace decay of 0.5"]),
    ],
)
def test_a_q_of_another_form_is_not_taken_for_the_papers(tmp_path, method, said):
    study = StoredStudy(["greedy", "q"], seeds=1)
    study.summary["models"][-1]["method"], study.summary["published"] = method, "iwslt14_de_en"
    assert re.findall(r"Unlike the paper's, this q (.*?)\. ", published(study.read(tmp_path)).note) == said


def test_whatever_shows_test_scores_names_its_seeds_and_leaks():
    files = {path.name: path for path in (ROOT / "results" / "published" / "multi30k_full").iterdir()}
    results = read_results(files)
    results.summary["cleaning"]["held_out_kept"] = 500
    sweep = read_sweep(results, files["passes.tsv"], files["controls.tsv"])
    tables = build_sweep_tables(sweep)
    shown = [tables[f"mrt_{name}"] for name in ("risks", "alpha", "control")]
    for each in (*shown, quality_against_passes(sweep), quality_against_speed(results)):
        assert "500 training pairs" in each.note and "One seed." in each.note


def test_a_variant_tells_how_its_q_differs_from_the_papers(tmp_path):
    study = StoredStudy(["greedy", "q_references"], seeds=1)
    study.summary["models"][-1]["method"] = {"shares": {"references": 0.2, "bsr": 0.3, "ensemble": 0}}
    assert "also learns from the trajectories of bsr." in decision.main(study.read(tmp_path)).note


def test_studies_side_by_side_say_what_makes_their_columns_differ(tmp_path):
    study = StoredStudy(sentences=12)
    study.summary["refinement"] = {"passes": 3, "length_beam": 2}
    tables = studies_tables([study.read(tmp_path)] * 2)
    assert "its own teachers" in tables["rewards"].note and "its own teachers" not in tables["bleu"].note
    assert all(fact in tables["bleu"].note for fact in ("12 sentences", "3 passes", "length beam of 2"))


@pytest.mark.parametrize("speeds", [[889, 1291], [9000, 11000], [1000], [20, 50], [3, 2000]])
def test_the_speed_axis_has_two_labels_or_more(speeds):
    _speed_axis(axes := Figure().subplots(), speeds)
    low, high = axes.get_xlim()
    assert 2 <= sum(low <= tick <= high for tick in axes.get_xticks()) <= 7
