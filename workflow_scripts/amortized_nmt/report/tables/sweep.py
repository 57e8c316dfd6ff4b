"""The tables of minimum risk training."""

from amortized_nmt.report.cells import difference_cell
from amortized_nmt.report.notes import (
    INTERVALS_CAVEAT,
    intervals_note,
    joined,
    overlap_note,
    seed_deviation_note,
    seeds_note,
)
from amortized_nmt.report.sweep import Sweep
from amortized_nmt.report.table import Table

_METRICS = {"bleu": "BLEU", "chrf++": "chrF++", "gleu": "GLEU"}


def build_sweep_tables(sweep: Sweep) -> dict[str, Table]:
    return {
        "mrt_risks": _risks(sweep),
        "mrt_alpha": _alpha(sweep),
        "mrt_control": _control(sweep),
        "mrt_settings": _settings(sweep),
    }


def _tuned_by(sweep: Sweep, model: str) -> str:
    method = sweep.results.methods[model]
    if model not in sweep.with_risk:
        return "pre-trained" if model == "nat" else "MLM only"
    return f"{method['risk']}, {method['select']}, α = {method['alpha']:g}"


def _decoding_note(sweep: Sweep) -> str:
    return f"The length beam is {sweep.results.summary['refinement']['length_beam']}."


def _risks(sweep: Sweep) -> Table:
    rows: list[list[str]] = []
    bold = set()
    models = sweep.group(argmax=False)
    for split in sweep.results.splits:
        for model in models:
            cells = [split, model, _tuned_by(sweep, model)]
            for metric in _METRICS:
                point = sweep.points[model, split, sweep.passes, metric]
                best = max(sweep.points[each, split, sweep.passes, metric].mean for each in models)
                if point.mean + 2 * point.standard_error >= best:
                    bold.add((len(rows), len(cells)))
                cells.append(f"{point.mean:.2f} ({point.standard_error:.2f})")
            rows.append(cells)
    note = joined(
        f"Mean (standard error over {sweep.results.summary['bootstrap_samples']:,} bootstrap resamples of "
        f"the sentences). Bold is within two standard errors of the set's best. Those {INTERVALS_CAVEAT}. "
        f"GLEU is the mean of the sentences'. {_decoding_note(sweep)} {seeds_note(sweep.results)}",
        overlap_note(sweep.results),
    )
    title = f"Risks at {sweep.passes} passes on {sweep.results.data_name}"
    return Table(
        title, note, ["set", "model", "training", *_METRICS.values()], rows, 3, frozenset(bold), block=1
    )


def _alpha(sweep: Sweep) -> Table:
    rows = []
    for split in sweep.results.splits:
        to_beat = max(point.mean for point in sweep.curve("nat", split, "chrf++").values())
        for model in sweep.group(argmax=True):
            curve = sweep.curve(model, split, "chrf++")
            reached, best = max(curve.items(), key=lambda item: item[1].mean)
            beaten = next((str(passes) for passes, point in curve.items() if point.mean > to_beat), "never")
            score = f"{best.mean:.2f} [{best.low:.2f}, {best.high:.2f}]"
            rows.append(
                [split, model, _tuned_by(sweep, model), score, str(reached), beaten * (model != "nat")]
            )
    note = joined(
        f"Each model is decoded afresh at {', '.join(map(str, sweep.curve_passes))} passes. "
        "A row describes its own set's curve, so its maximum is optimistic, and on a flat curve "
        f"its passes are noisy. {_decoding_note(sweep)} {intervals_note(sweep.results)}",
        overlap_note(sweep.results),
    )
    header = ["set", "model", "training", "best chrF++", "passes to reach it", "passes to beat nat's best"]
    return Table(f"Passes needed on {sweep.results.data_name}", note, header, rows, 3, block=1)


def _control(sweep: Sweep) -> Table:
    name = sweep.results.data_name
    if (best := sweep.best_variant()) is None:
        return Table(f"Gain of MRT on {name}", "No variant has a risk.", ["passes"], [])
    controls = sweep.controls_of(best)[::-1]
    columns = [(control, metric) for control in controls for metric in ("bleu", "chrf++")]
    rows = []
    for passes in sweep.curve_passes:
        found = (sweep.differences[best, control, "test", passes, metric] for control, metric in columns)
        rows.append([str(passes), *(difference_cell(*each) for each in found)])
    has_deviations = any(each.sd_seeds is not None for each in sweep.differences.values())
    has_constant = any(sweep.results.methods[name]["risk"] == "constant" for name in sweep.with_risk)
    fairness = (
        f"{controls[0]} has the same data and schedule of updates, without MRT."
        if len(controls) > 1
        else "No variant at α = 0 has its data and schedule, so a gain may come from the updates alone."
    )
    note = joined(
        f"{best} is the MRT variant with the best validation BLEU at {sweep.passes} passes"
        f"{', apart from the constant risk' * has_constant}. {fairness} "
        f"Differences are paired by sentence. {intervals_note(sweep.results)}",
        seed_deviation_note(sweep.results) * has_deviations,
        overlap_note(sweep.results),
    )
    header = ["passes", *(f"{_METRICS[metric]} over {control}" for control, metric in columns)]
    return Table(f"Gain of {best} on the test set of {name}", note, header, rows)


def _settings(sweep: Sweep) -> Table:
    knobs = ["risk", "select", "baseline", "alpha", "hypotheses", "rollout_passes", "risk_scale"]
    rows = []
    for model in sweep.models:
        method, has_risk = sweep.results.methods[model], model in sweep.with_risk
        runs = [run for run in sweep.results.summary["models"] if run["name"] == model]
        rows.append(
            [
                model,
                sweep.results.summary["refinement"]["data"][model],
                *(str(method.get(knob, "")) if has_risk or knob == "alpha" else "" for knob in knobs),
                " / ".join(f"{run['selected']['updates']:,}" for run in runs),
            ]
        )
    header = ["model", "data", *(knob.replace("_", " ") for knob in knobs), "kept update"]
    note = (
        "A variant starts from nat, and counts its own updates. Each model's model.json has all its settings."
    )
    return Table(f"Non-autoregressive models of {sweep.results.data_name}", note, header, rows, 5)
