"""Test scores in groups of columns: ours beside the paper's, and several studies beside each other."""

from collections import Counter

from amortized_nmt.report import notes
from amortized_nmt.report.cells import METRIC_NAMES, score_cell, usual_deviation
from amortized_nmt.report.paper import DATA_SETS, PUBLISHED_NOTE, published_cells, published_tuning_note
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table
from amortized_nmt.report.tables.scores import ABLATION_METRICS, DISTILLED, DISTILLED_NOTE
from amortized_nmt.settings.evaluation import LEARNED_METRICS
from amortized_nmt.systems import REFERENCE, SYSTEMS

Column = dict[str, str]  # cells by system


def published(results: Results) -> Table | None:
    if not (data_set := results.summary.get("published")):
        return None
    metrics = list(filter(results.has, ["bleu", "bleurt", "forward_reward", "reverse_reward"]))
    groups = {
        METRIC_NAMES[metric]: {"ours": _ours(results, metric), "published": published_cells(results, metric)}
        for metric in metrics
    }
    note = notes.joined(PUBLISHED_NOTE, notes.DEVIATIONS_NOTE, "Ours:", _study_note(results, metrics))
    title = f"{results.data_name} beside the published figures for {DATA_SETS[data_set]}"
    return _grouped(title, note, [*results.systems, REFERENCE], groups)


def studies_tables(studies: list[Results]) -> dict[str, Table | None]:
    named = _named(studies)
    systems = [*dict.fromkeys(system for study in studies for system in study.systems), REFERENCE]
    systems.sort(key=lambda system: [*SYSTEMS, system].index(system))  # the paper's first, in its order
    distilled = {name: study for name, study in named.items() if set(DISTILLED) <= set(study.systems)}
    return {
        "rewards": _across(named, "Rewards", ["forward_reward", "reverse_reward"], systems),
        **{
            metric: _across(named, METRIC_NAMES[metric], [metric], systems)
            for metric in ("bleu", "chrf", "ter", *LEARNED_METRICS)
        },
        "distillation": _across(distilled, "kd against kd_beam", ABLATION_METRICS, DISTILLED, DISTILLED_NOTE),
    }


def _named(studies: list[Results]) -> dict[str, Results]:
    """Studies of one name are numbered in the order given."""
    counts = Counter(study.data_name for study in studies)
    return {
        f"{number}. " * (counts[study.data_name] > 1) + study.data_name: study
        for number, study in enumerate(studies, 1)
    }


def _across(
    studies: dict[str, Results], subject: str, metrics: list[str], systems: list[str], explanation: str = ""
) -> Table | None:
    scored = {name: study for name, study in studies.items() if all(map(study.has, metrics))}
    if not scored:
        return None
    groups: dict[str, dict[str, Column]] = {name: {} for name in scored}
    for name, study in scored.items():
        for metric in metrics:
            heading = METRIC_NAMES[metric].removesuffix(" reward")  # three studies must fit a page
            groups[name][heading] = _ours(study, metric)
            if theirs := published_cells(study, metric):
                groups[name]["published" + f" {heading}" * (len(metrics) > 1)] = theirs
    has_published = any(len(columns) > len(metrics) for columns in groups.values())
    note = notes.joined(
        explanation,
        notes.DEVIATIONS_NOTE,
        "Each study's rewards come from its own teachers and subwords, so compare them within a study."
        * any(metric.endswith("reward") for metric in metrics),
        "A lower TER is better." * ("ter" in metrics),
        *(f"{name}: {_study_note(study, metrics)}" for name, study in scored.items()),
        *(f"{subject} is not scored in {name}." for name in studies if name not in scored),
        PUBLISHED_NOTE * has_published,
    )
    return _grouped(f"{subject} on the test sets", note, systems, groups)


def _study_note(results: Results, metrics: list[str]) -> str:
    return notes.joined(
        f"{results.summary['sentences']['test']:,} sentences.",
        notes.seeds_note(results),
        notes.choice_note(results),
        notes.refinement_note(results),
        published_tuning_note(results),
        notes.overlap_note(results),
        notes.unlike_the_paper_note(results),
        notes.unequal_students_note(results),
        notes.unguarded_note(results),
        notes.signatures_note(results, metrics),
    )


def _ours(results: Results, metric: str) -> Column:
    return {
        system: score_cell(score, usual_deviation(metric), interval=False)
        for (system, split, name), score in results.scores.items()
        if (split, name) == ("test", metric)
    }


def _grouped(title: str, note: str, systems: list[str], groups: dict[str, dict[str, Column]]) -> Table:
    columns = [column for group in groups.values() for column in group.values()]
    rows = [[system, *(column.get(system, "") for column in columns)] for system in systems]
    header = ["system", *(heading for group in groups.values() for heading in group)]
    spans = tuple((name, len(group)) for name, group in groups.items())
    return Table(title, note, header, [row for row in rows if any(row[1:])], groups=spans)
