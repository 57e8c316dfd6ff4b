import json
import random
import re
from itertools import product
from statistics import fmean, stdev

import numpy
import pytest
import torch

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.evaluation.scores import write_scores
from amortized_nmt.evaluation.speed import best_power_of_two, measure_speeds
from amortized_nmt.evaluation.statistics import write_statistics
from amortized_nmt.evaluation.tuning import tune
from amortized_nmt.search.kernels import KERNELS
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.nbest import NbestHeader, pack_chunk, write_nbest
from amortized_nmt.stored.tables import read_tsv, write_tsv
from amortized_nmt.stored.tuned import Tuned, read_tuned, write_tuned
from amortized_nmt.tokens import Candidate
from tiny import command

SYSTEMS, GAMMA, SENTENCES = ["greedy", "bsr", "kd"], 0.5, 40
ENGLISH = BleuForLanguage(language="en")


def made_up_rewards(system, seed, bsr_gain):
    """The first line stands for an empty source."""
    gain = {"greedy": 0, "bsr": bsr_gain[seed], "kd": 1, "reference": -5}.get(system, 0)
    return [(None, None), *((-line - seed, -2 * line + 2 * gain) for line in range(1, SENTENCES))]


def score(folder, references, bsr_gain, bleu=ENGLISH, systems=SYSTEMS):
    """Score made-up systems. `bsr_gain` is, by seed, how far bsr's reward is above greedy's."""
    statistics, rewards, timings = [], [], []
    for system, seed in product([*systems, "reference"], bsr_gain):
        stem = folder / f"seed{seed}" / "test" / system
        rewards.append(stem.with_suffix(".tsv"))
        write_tsv(rewards[-1], ["forward_reward", "reverse_reward"], made_up_rewards(system, seed, bsr_gain))
        if system == "reference":
            continue
        generator = random.Random("greedy1" if system == "external_copy" else f"{system}{seed}")
        noisy = [
            " ".join(generator.choice([word] * 5 + [word.upper(), "um"]) for word in line.split())
            for line in read_lines(references)
        ]
        write_lines(stem.with_suffix(".txt"), ["", *noisy[1:]])
        statistics.append(stem.with_suffix(".json"))
        write_statistics(stem.with_suffix(".txt"), references, references, bleu, statistics[-1])
        timings += [{"system": system, "seed": seed, "sentences_per_second": 10.0 * seed}] * (
            system in SYSTEMS
        )
    write_json(folder / "timings", timings)
    write_tuned(folder / "tuned", Tuned(gamma=GAMMA, beam=5, valid_bleu=0))
    outputs = folder / "scores.tsv", folder / "intervals.tsv", folder / "comparisons.tsv"
    write_scores(statistics, rewards, [], [], folder / "timings", folder / "tuned", bleu, 1000, *outputs)
    scores = {
        (row["system"], int(row["seed"]), row["metric"]): float(row["value"]) for row in read_tsv(outputs[0])
    }
    return scores, {(row["system"], row["metric"]): row for row in read_tsv(outputs[1])}


def comparisons(folder):
    rows = read_tsv(folder / "comparisons.tsv")
    return {
        (row["system"], row["baseline"], row["metric"]): [float(row[name]) for name in list(row)[4:]]
        for row in rows
    }


@pytest.mark.parametrize(
    ("bleu", "flags"),
    [
        (ENGLISH, []),
        (
            BleuForLanguage(language="en", lowercase=True, chrf_lowercase=True, tokenizer="intl"),
            ["-lc", "--chrf-lowercase", "-tok", "intl"],
        ),
        (BleuForLanguage(language="zh"), ["-l", "de-zh", "--ter-normalized", "--ter-asian-support"]),
    ],
)
def test_scores_and_intervals_equal_the_sacrebleu_commands(tmp_path, corpus, bleu, flags):
    references = corpus.texts["test"][1]
    scores, intervals = score(tmp_path, references, {1: 4}, bleu)
    words = [
        references,
        "-i",
        tmp_path / "seed1/test/kd.txt",
        "-m",
        "bleu",
        "chrf",
        "ter",
        "-w",
        6,
        "--confidence",
        *flags,
    ]
    for metric, theirs in zip(
        ["bleu", "chrf", "ter"], json.loads(command("sacrebleu", *words).stdout), strict=True
    ):
        ours = intervals["kd", metric]
        assert scores["kd", 1, metric] == pytest.approx(theirs["score"], abs=1e-6)
        assert (float(ours["high"]) - float(ours["low"])) / 2 == pytest.approx(
            theirs["confidence_var"], abs=1e-3
        )
        assert ours["signature"] == theirs["signature"].replace("bs:1000|seed:12345|", "")
        assert ours["sd_seeds"] == ""


def test_p_values_equal_the_sacrebleu_commands(tmp_path, corpus):
    references, systems = corpus.texts["test"][1], ["greedy", "beam", "bsr", "kd"]
    scores, _ = score(tmp_path, references, {1: 4}, systems=systems)
    ours, seen = comparisons(tmp_path), set()
    for baseline in ("beam", "bsr"):
        order = [baseline, *(name for name in systems if name != baseline)]
        files = (tmp_path / "seed1" / "test" / f"{name}.txt" for name in order)
        words = [references, "-i", *files, "-m", "bleu", "chrf", "ter", "--paired-bs", "-f", "text"]
        theirs = re.findall(r"\(p = ([\d.]+)\)", command("sacrebleu", *words).stdout)
        for (system, metric), printed in zip(
            product(order[1:], ["bleu", "chrf", "ter"]), theirs, strict=True
        ):
            difference, low, high, p = ours[system, baseline, metric]
            assert f"{p:.4f}" == printed
            assert low < difference == scores[system, 1, metric] - scores[baseline, 1, metric] < high
            seen.add(p)
    assert len(seen) > 6


def test_seeds_are_tested_as_their_mean_and_an_outside_system_is_one_run(tmp_path, corpus):
    systems = [*SYSTEMS, "external_copy"]
    scores, intervals = score(tmp_path, corpus.texts["test"][1], {1: 4, 2: 2}, systems=systems)
    found = comparisons(tmp_path)
    # Every sentence of kd is 3 below bsr in one seed and 1 in the other, and equal in forward reward.
    assert found["kd", "bsr", "reward"] == pytest.approx([-2, -2, -2, 1 / 1001])
    assert found["kd", "bsr", "forward_reward"] == [0, 0, 0, 1]
    differences = [scores["kd", seed, "bleu"] - scores["bsr", seed, "bleu"] for seed in (1, 2)]
    assert found["kd", "bsr", "bleu"][0] == pytest.approx(fmean(differences))
    assert {key[1] for key in found} == {"bsr"}
    assert [intervals["external_copy", "bleu"][name] for name in ("seeds", "sd_seeds")] == ["1", ""]
    assert intervals["external_copy", "reward"]["seeds"] == "2"
    assert ("external_copy", "sentences_per_second") not in intervals


def test_rewards_and_gap_closed_over_two_seeds(tmp_path, corpus):
    scores, intervals = score(tmp_path, corpus.texts["test"][1], {1: 4, 2: 2})
    assert [scores["greedy", 1, name] for name in ("forward_reward", "reverse_reward", "reward")] == [
        -21,
        -40,
        -41,
    ]
    assert [scores[system, 1, "gap_closed"] for system in SYSTEMS] == [0, 1, 0.25]
    assert float(intervals["kd", "gap_closed"]["mean"]) == fmean([0.25, 0.5])
    bleu = [scores["kd", seed, "bleu"] for seed in (1, 2)]
    assert float(intervals["kd", "bleu"]["sd_seeds"]) == pytest.approx(stdev(bleu))
    assert {key[2] for key in scores if key[0] == "reference"} == {
        "forward_reward",
        "reverse_reward",
        "reward",
    }

    # Both seeds have the same spread. Drawing their sentences apart would narrow the interval by √2.
    row, deviation = intervals["greedy", "forward_reward"], stdev(range(1, SENTENCES))
    assert float(row["sd_sentences"]) == pytest.approx(deviation)
    width = 2 * 1.96 * deviation / numpy.sqrt(SENTENCES - 1)
    assert float(row["high"]) - float(row["low"]) == pytest.approx(width, rel=0.1)


def test_gap_closed_is_left_out_without_a_gap(tmp_path, corpus):
    scores, intervals = score(tmp_path, corpus.texts["test"][1], {1: 4, 2: 0})
    assert [key for key in scores if key[0] == "kd" and key[2] == "gap_closed"] == [("kd", 1, "gap_closed")]
    assert ("kd", "gap_closed") not in intervals


def test_tuning_takes_the_best_mean_over_seeds_and_the_cheapest_of_equals(tmp_path, corpus):
    vocabulary, references = Vocabulary(corpus.subwords), corpus.texts["valid"][1]
    lines = [vocabulary.encode(line) for line in read_lines(references)]
    # How many sentences have the reference in their list. It wins from γ = 0.5 up.
    hits = {(1, 20): 14, (1, 10): 14, (1, 5): 20, (2, 20): 14, (2, 10): 14, (2, 5): 0}
    for (seed, beam), count in hits.items():
        lists = [
            [Candidate(each[:1], -1, -9), Candidate(each, -3, -4)][: 1 + (n < count)]
            for n, each in enumerate(lines)
        ]
        header = NbestHeader(len(lines), beam, "fp32", vocabulary.checksum)
        write_nbest(tmp_path / f"{seed}.{beam}", header, [pack_chunk(lists)])
    nbest, grid, tuned = (
        [tmp_path / f"{seed}.{beam}" for seed, beam in hits],
        tmp_path / "grid",
        tmp_path / "tuned",
    )
    tune(nbest, references, corpus.subwords, [1, 2], [20, 10, 5], [0.9, 0.5, 0.1], ENGLISH, grid, tuned)
    assert (read_tuned(tuned).beam, read_tuned(tuned).gamma) == (10, 0.5)
    assert len(read_tsv(grid)) == 18


@pytest.mark.parametrize("best", [1, 16, 64, 1024])
def test_the_batch_sweep_finds_the_peak(best):
    assert best_power_of_two(lambda size: min(size / best, best / size), 64, 10**6) == best


def test_the_batch_sweep_starts_below_the_sizes_that_hold_the_whole_sample():
    assert best_power_of_two(lambda size: 1 / max(min(size, 4096), 1024), 2**19, 4000) == 1024


@pytest.mark.parametrize(("precision", "kernels"), [("fp32", KERNELS is not None), ("bf16", False)])
def test_a_timing_says_whether_the_kernels_ran(precision, kernels, forward, tmp_path):
    write_lines(sources := tmp_path / "sources", [forward.source_vocabulary.decode([10, 11])])
    decoders = json.dumps({"greedy": {"models": [str(forward.folder)], "beam": 1}})
    threads, timings = torch.get_num_threads(), tmp_path / "timings.json"
    measure_speeds(decoders, [1], sources, [], 1, threads, timings, precision, "cpu")
    assert [each["kernels"] for each in json.loads(timings.read_text())] == [kernels]
