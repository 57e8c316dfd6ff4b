"""The table that the target `estimate` prints."""

from pathlib import Path

from amortized_nmt.corpus.text import count_lines
from amortized_nmt.planning.forecast import Forecast, Stage
from amortized_nmt.planning.sample import time_sample
from amortized_nmt.report.table import Table
from amortized_nmt.settings.described import unpacked
from amortized_nmt.stored.atomic import publishing_text


def write_estimate(
    settings: str,
    data: Path,
    train: list[Path],
    held_out: list[Path],
    subwords: Path,
    table: Path,
    device: str,
    monolingual: list[Path],
) -> None:
    """`held_out` alternates sources and targets, from the validation set on."""
    study = unpacked(settings)
    sample = time_sample(study, data, train, held_out[:2], subwords, device)
    valid, *tests = map(count_lines, held_out[::2])
    forecast = Forecast(study, sample, valid, sum(tests), sum(map(count_lines, monolingual)))
    stages = forecast.stages()
    total = Stage("total", sum(each.seconds for each in stages), sum(each.stored_bytes for each in stages))
    rows = [
        [name, f"{seconds / 3600:,.3f}" * bool(seconds), f"{size / 1e9:,.3f}" * bool(size)]
        for name, seconds, size in [*stages, total]
    ]
    note = (
        f"Set pseudo_corpus.shards to about {forecast.shards():,}; it is {study.pseudo_corpus.shards:,}. "
        f"Timed on one {sample.device}, with an untrained model of {sample.parameters:,} parameters: "
        f"{1 / sample.search_seconds['bsr']:,.1f} sentences a second for BSR at b = "
        f"{max(study.rerank.beam)}, and {1 / sample.training_seconds:,.0f} tokens a second for training. "
        "The table takes it that the widest beam wins the tuning, that pruning saves nothing "
        "and that no training stops early. "
        "Each running training job also keeps a "
        f"checkpoint of about {16 * sample.parameters / 1e9:,.3f} GB."
    )
    title = (
        f"Expected cost of {study.study}: {sample.pairs:,} pairs, seeds {', '.join(map(str, study.seeds))}"
    )
    with publishing_text(table) as file:
        file.write(Table(title, note, ["stage", "device-hours", "disk, GB"], rows).markdown())
