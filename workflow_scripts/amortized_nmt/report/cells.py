"""How metrics are named, and how their scores are written in a cell."""

from collections.abc import Collection

from amortized_nmt.report.results import Results, Score

METRIC_NAMES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
    "bleurt": "BLEURT",
    "comet": "COMET",
    "forward_reward": "forward reward",
    "reverse_reward": "reverse reward",
    "reward": "reward",
}


def score_cell(
    score: Score | None, deviation: str | None = None, interval: bool = True, spec: str = ".2f"
) -> str:
    """`mean (deviation) [low, high]`, each part where there is one."""
    if score is None:
        return ""
    parts = [f"{score.mean:z{spec}}"]
    if deviation and (spread := getattr(score, deviation)) is not None:
        parts.append(f"({spread:{spec}})")
    if interval and score.low is not None and score.low != score.high:
        parts.append(f"[{score.low:z{spec}}, {score.high:z{spec}}]")
    return " ".join(parts)


def difference_cell(difference: float, low: float, high: float, deviation: float | None = None) -> str:
    spread = "" if deviation is None else f" ({deviation:.2f})"
    return f"{difference:+z.2f}{spread} [{low:+z.2f}, {high:+z.2f}]"


def usual_deviation(metric: str) -> str:
    """As in the paper: rewards over sentences, and the other metrics over seeds."""
    return "sd_sentences" if metric.endswith("reward") else "sd_seeds"


def score_rows(
    results: Results, systems: list[str], metrics: Collection[str], interval: bool = True
) -> list[list[str]]:
    """Set, system and a cell for each metric. A system that was not scored on a set has no row there."""
    rows = []
    for split in results.splits:
        for system in systems:
            cells = [
                score_cell(results.scores.get((system, split, metric)), usual_deviation(metric), interval)
                for metric in metrics
            ]
            rows += [[split, system, *cells]] * any(cells)
    return rows
