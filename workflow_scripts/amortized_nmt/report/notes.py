"""Sentences that the notes of several tables and figures share."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from amortized_nmt.report.cells import METRIC_NAMES
from amortized_nmt.report.results import Results
from amortized_nmt.settings.evaluation import LEARNED_METRICS
from amortized_nmt.systems import DISTILLED_FROM, Q_VARIANTS, system_named

DEVIATIONS_NOTE = (
    "Round brackets hold a standard deviation: over sentences for a reward, "
    "and otherwise over seeds, where there are several."
)
INTERVALS_CAVEAT = "do not cover the variation between training runs"


def joined(*notes: str) -> str:
    return " ".join(filter(None, notes))


def seeds_note(results: Results) -> str:
    seeds, polishing = len(results.summary["seeds"]), _polishing(results)
    verb = "polish" if polishing else "have"
    shared = f", which all {verb} the same given teachers" * _has_given_teachers(results)
    return joined(
        "One seed." if seeds == 1 else f"Means over {seeds} seeds{shared}.",
        "Every system has polished teachers." * bool(polishing),
    )


def _has_given_teachers(results: Results) -> bool:
    return _polishing(results).get("before_polishing") == "imported" or any(
        model["name"] == "forward" and model.get("imported") for model in results.summary["models"]
    )


def _polishing(results: Results) -> dict[str, Any]:
    """The one method that a teacher can have."""
    return results.methods.get("forward", {})


def polishing_note(results: Results) -> str:
    before = "They were imported, and how they were trained before is not on record."
    return joined(
        "The updates, minutes and settings of forward and reverse are those of their polishing.",
        before * _has_given_teachers(results),
    ) * bool(_polishing(results))


def seed_deviation_note(results: Results) -> str:
    return "Round brackets hold the standard deviation over seeds." * (len(results.summary["seeds"]) > 1)


def intervals_note(results: Results) -> str:
    return (
        f"{seeds_note(results)} Square brackets hold 95% intervals from "
        f"{results.summary['bootstrap_samples']:,} bootstrap "
        f"resamples of the sentences; they {INTERVALS_CAVEAT}."
    )


def weights(results: Results) -> str:
    tuned = results.summary["tuned"]
    return f"γ = {tuned['gamma']:g}" + (f", γ′ = {tuned['lm_weight']:g}" if _has_lm(results) else "")


def _has_lm(results: Results) -> bool:
    return bool(results.summary["tuned"].get("lm_weight")) or results.has("lm_reward")


def reward_note(results: Results) -> str:
    terms = "forward + γ · reverse" + " + γ′ · language model" * _has_lm(results)
    return f"Reward is {terms} at {weights(results)}, in nats a sentence."


def choice_note(results: Results) -> str:
    """Where γ and b came from. A user can edit `tuned.json`."""
    tuned, scores = results.summary["tuned"], results.tuning_scores
    score = scores.get((tuned["beam"], tuned["gamma"], tuned.get("lm_weight") or 0))
    choice = f"{weights(results)}, b = {tuned['beam']}"
    if score is None or score < max(scores.values()):
        return f"Set in tuned.json, in place of validation's choice, to {choice}."
    if len(scores) == 1:
        return f"Fixed at {choice}."
    names = ["b", "γ", "γ′"][: 2 + _has_lm(results)]
    fixed = [name for axis, name in enumerate(names) if len({cell[axis] for cell in scores}) == 1]
    return f"Tuned to {choice}, with {' and '.join(fixed)} fixed." if fixed else f"Tuned to {choice}."


def tuning_note(results: Results) -> str:
    return joined(seeds_note(results), choice_note(results), "Every cell is at that γ′." * _has_lm(results))


def refinement_note(results: Results) -> str:
    if not (refinement := results.summary.get("refinement")):
        return ""
    return (
        f"A nat system has a length beam of {refinement['length_beam']}, and "
        f"{refinement['passes']} passes unless its name ends in their number."
    )


def signatures_note(results: Results, metrics: Iterable[str]) -> str:
    signed = {metric: results.signatures[metric] for metric in metrics if metric in results.signatures}
    by_characters = "tok:char" in results.signatures.get("bleu", "") and "asian:no" in signed.get("ter", "")
    return joined(
        *(f"{METRIC_NAMES[metric]}: {signature}." for metric, signature in signed.items()),
        *(f"{METRIC_NAMES[metric]} is multiplied by 100." for metric in LEARNED_METRICS if metric in signed),
        "TER counts what spaces separate, so it means little in a script without them." * by_characters,
    )


def learned_metrics_off_note(*studies: Results) -> str:
    off = [METRIC_NAMES[name] for name in LEARNED_METRICS if not any(study.has(name) for study in studies)]
    return f"{' and '.join(off)} {'are' if len(off) > 1 else 'is'} off." if off else ""


def overlap_note(results: Results) -> str:
    corpus = results.summary.get("settings", {}).get("corpus", {})
    drawn = corpus and not results.is_synthetic and not corpus.get("test") and _has_given_teachers(results)
    warning = "The test set is from the corpus. If the given teachers learned from it, scores are inflated."
    return joined(warning * bool(drawn), leaks_note(results.summary))


def leaks_note(summary: dict[str, Any]) -> str:
    """Of held-out text that is known to be in the training data."""
    kept = summary["cleaning"]["held_out_kept"]
    return joined(
        f"{kept:,} training pairs share a side with a validation or test set "
        "and were not removed for it, so scores may be inflated." * bool(kept),
        *(
            f"{pairs:,} pairs of the set {split} have a side in the training data, "
            "so its scores may be inflated."
            for split, pairs in summary.get("overlaps", {}).items()
            if pairs
        ),
    )


def unlike_the_paper_note(results: Results) -> str:
    """A variant's own kind says nothing of q's."""
    methods = {name: method for name, method in results.methods.items() if name in ("q", *Q_VARIANTS)}
    kinds = {
        kind
        for name, method in methods.items()
        for kind, share in method.get("shares", {}).items()
        if share and kind != Q_VARIANTS.get(name)
    }
    added = ", ".join(kind for kind in Q_VARIANTS.values() if kind in kinds)
    shared = next(iter(methods.values()), {})  # a variant has q's other settings
    form, trace_decay = shared.get("form", "plain"), shared.get("trace_decay", 0)
    differences = [
        f"has the form {form}" * (form != "plain"),
        f"has a trace decay of {trace_decay:g}" * bool(trace_decay),
        f"also learns from the trajectories of {added}" * bool(added),
    ]
    return f"Unlike the paper's, this q {' and '.join(filter(None, differences))}." * any(differences)


def unequal_students_note(results: Results) -> str:
    chosen = {
        run["settings"]: name
        for name in DISTILLED_FROM
        for run in results.summary["grids"].get(name, [])
        if run["chosen"] == "1"
    }
    each = "; ".join(f"{name} has {settings}" for settings, name in chosen.items())
    return f"The grids of kd and kd_beam chose different settings: {each}." * (len(chosen) > 1)


def unguarded_note(results: Results) -> str:
    seeds = [
        str(model["seed"])
        for model in results.summary["models"]
        if "beam_bleu" in (kept := model.get("selected", {})) and kept["valid_bleu"] < kept["beam_bleu"]
    ]
    which = f"seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}"
    return f"The kept checkpoint of rl is below beam's validation BLEU, for {which}." * bool(seeds)


def devices_note(results: Results) -> str:
    systems_on: dict[str, dict[str, None]] = defaultdict(dict)
    timings = results.summary["timings"]
    builds_differ = {True, False} <= {timing.get("kernels") for timing in timings}
    for timing in timings:
        threads = f"{timing['threads']} thread{'s' * (timing['threads'] > 1)}"
        build = ", without the compiled kernels" * (builds_differ and timing.get("kernels") is False)
        systems_on[f"{timing['device']}, {threads}{build}"][timing["system"]] = None
    if len(systems_on) > 1:
        each = "; ".join(f"{', '.join(systems)} on {device}" for device, systems in systems_on.items())
        return f"These speeds are from different devices, threads or builds: {each}."
    return "".join(joined(f"Timed on {device}.", _noise_note(results)) for device in systems_on)


def _noise_note(results: Results) -> str:
    shapes = {model["name"]: model["architecture"] for model in results.summary["models"]}
    alike = [
        timing
        for timing in results.summary["timings"]
        if (system := system_named(timing["system"]))
        and system.method == "greedy"
        and shapes.get(system.model) == shapes["forward"]
    ]
    rates = [timing["sentences_per_second"] for timing in alike]
    if len(rates) < 2:
        return "A speed is one timing a seed, and varies between runs."
    return (
        "A speed is one timing a seed, and varies with load and with the outputs' length: "
        "greedy systems with the forward teacher's architecture "
        f"({', '.join(dict.fromkeys(timing['system'] for timing in alike))}) range from {min(rates):,.0f} to "
        f"{max(rates):,.0f} sentences a second."
    )
