"""Every table and figure of a study, by the name of its files, in the order of the page."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from amortized_nmt.report import NAT_TABLES
from amortized_nmt.report.cells import METRIC_NAMES
from amortized_nmt.report.figures import curves, lengths, passes, speed, tuning
from amortized_nmt.report.figures.chart import Chart
from amortized_nmt.report.results import Results
from amortized_nmt.report.sweep import Sweep
from amortized_nmt.report.table import Table
from amortized_nmt.report.tables import decision, provenance, scores, side_by_side, training, translations
from amortized_nmt.report.tables.paired import paired
from amortized_nmt.report.tables.sweep import build_sweep_tables


@dataclass(frozen=True)
class Section:
    """None stands for an item that does not apply, whose files must go."""

    title: str
    tables: Mapping[str, Table | None]
    figures: Mapping[str, Chart | None] = field(default_factory=dict)


def sections_of(results: Results, sweep: Sweep | None) -> list[Section]:
    measures = {"lengths": "mean_length", "repetition": "token_rep"}
    return [
        Section(
            "Decision",
            {"main": decision.main(results), "break_even": decision.break_even(results)},
            {"quality_speed": speed.quality_against_speed(results)},
        ),
        Section(
            "Scores",
            {
                "bleu": scores.bleu(results),
                "rewards": scores.rewards(results),
                "published": side_by_side.published(results),
                "distillation": scores.distillation(results),
                "trajectories": scores.trajectories(results),
                "timings": decision.timings(results),
            },
        ),
        Section("Significance", {f"paired_{metric}": paired(results, metric) for metric in METRIC_NAMES}),
        Section(
            "Translations",
            {
                **{name: translations.by_source_length(results, each) for name, each in measures.items()},
                "habits": translations.habits(results),
                "similarity": translations.similarity(results),
                "examples": translations.examples(results),
            },
            {name: lengths.by_source_length(results, each) for name, each in measures.items()},
        ),
        Section(
            "Refinement",
            build_sweep_tables(sweep) if sweep else dict.fromkeys(NAT_TABLES),
            {"passes": passes.quality_against_passes(sweep) if sweep else None},
        ),
        Section(
            "Tuning",
            {"tuning": training.tuning(results), "grids": training.grids(results)},
            {"tuning": tuning.tuning_surface(results)},
        ),
        Section(
            "Training",
            {
                "settings": training.settings(results),
                "students": training.students(results),
                "models": training.models(results),
                "costs": training.costs(results),
            },
            {"curves": curves.training_curves(results)},
        ),
        Section(
            "Corpus",
            {"cleaning": provenance.cleaning(results), "monolingual": provenance.monolingual(results)},
        ),
        Section(
            "Provenance",
            {
                "provenance": provenance.provenance(results),
                "configuration": provenance.configuration(results),
            },
        ),
    ]
