"""Buckets, token repetition, similarity and the cost of a student, on cases worked out here."""

import pytest
from sacrebleu import corpus_bleu

from amortized_nmt.corpus.dictionaries import write_dictionaries
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.evaluation.lengths import bucket_width, token_rep, write_lengths
from amortized_nmt.evaluation.preparation import preparation_costs
from amortized_nmt.evaluation.similarity import write_similarity
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.tables import read_tsv


def translations(folder, by_cell):
    paths = [folder / f"seed{seed}" / "test" / f"{system}.txt" for system, seed in by_cell]
    for path, lines in zip(paths, by_cell.values(), strict=True):
        write_lines(path, lines)
    return paths


def test_token_rep_pools_positions_from_the_sixth_on():
    assert token_rep(["aaaaa", ""]) is None
    assert token_rep(["abcdea"]) == 1  # five back
    assert token_rep(["abcdefa"]) == 0  # six back
    assert token_rep(["abcdea", "abcdefgg"]) == 2 / 4  # a mean of sentences would be 2 / 3


def test_buckets_of_source_length(tmp_path):
    # Each letter is a subword, and none is in the dictionary: unknown ones must not count as repeats.
    write_dictionaries(tmp_path / "v.json", Merges(b"#version: 0.2\n1 2\n"), None, {"de": [], "en": []})
    write_lines(tmp_path / "test.de", ["", "a", "a b", "a b c", "a " * 8, "a " * 9, "a " * 40])
    write_lines(tmp_path / "test.en", ["x", "a", "a b c", "a", "a b c d e f", "a", "a"])
    long = ["a b c d e e e", "a b c d e f"]
    outputs = {("kd", 1): ["", "", "a b", "a", "a", *long], ("kd", 2): ["", "a", "a", "a", "a", "a", "a b"]}
    texts = [tmp_path / "test.de", tmp_path / "test.en"]
    write_lengths(texts, translations(tmp_path, outputs), tmp_path / "v.json", 2, tmp_path / "lengths")
    rows = [list(row.values())[1:] for row in read_tsv(tmp_path / "lengths")]
    assert rows[:5] == [
        ["kd", "1", "1", "2", "2", "1.0", ""],
        ["kd", "2", "3", "4", "1", "1.0", ""],
        ["kd", "3", "5", "6", "0", "", ""],
        ["kd", "4", "7", "8", "1", "1.0", ""],
        ["kd", "5", "9", "", "2", "4.0", str(2 / 3)],
    ]
    assert rows[8] == ["reference", "4", "7", "8", "1", "6.0", "0.0"]
    assert (bucket_width([0, *range(1, 201)]), bucket_width([1])) == (49, 1)


def test_similarity_is_the_mean_of_both_directions_and_of_seeds(corpus, tmp_path):
    lines = list(read_lines(corpus.texts["test"][1]))
    outputs = {
        ("a", 1): lines,
        ("a", 2): ["", *lines[1:]],
        ("b", 1): [" ".join(line.split()[:-2]).upper() for line in lines],
        ("b", 2): [f"{line} {line[:9]}" for line in lines],
        ("c", 1): [""] * len(lines),
        ("c", 2): [""] * len(lines),
    }
    write_similarity(
        translations(tmp_path, outputs), BleuForLanguage(language="en", lowercase=True), tmp_path / "s"
    )
    expected = [
        corpus_bleu(outputs[one, seed], [outputs[other, seed]], lowercase=True).score
        for seed in (1, 2)
        for one, other in ("ab", "ba")
    ]
    found = {row["system"] + row["other"]: float(row["bleu"]) for row in read_tsv(tmp_path / "s")}
    assert found == pytest.approx({"ab": sum(expected) / 4, "ac": 0, "bc": 0})


@pytest.mark.parametrize(("named", "counts"), [("H100", True), ("V100", False), (None, True)])
def test_the_hours_of_another_gpu_make_no_break_even(tmp_path, named, counts):
    facts = {"job": "train", "started": 0, "seconds": 9, "finished": True, "gpus": ["0"], "host": "a"}
    write_json(tmp_path / "0.json", facts | {"finished": False})
    write_json(tmp_path / "1.json", facts | {"started": 1, "host": "b", "gpu_name": "H100"})
    write_json(tmp_path / "2.json", facts | {"job": "other"} | ({"gpu_name": named} if named else {}))
    costs = preparation_costs({"kd": [("train", 1)]}, tmp_path, [1], 5, gpu="H100")
    assert costs == ({"kd": {"seconds": 18, "unit": "GPU"}} if counts else {})


def test_a_student_costs_the_attempts_that_made_its_present_inputs(tmp_path):
    attempts = [
        ("shard.1.b5.seed1", 1000, True, {}),  # since replaced
        ("shard.1.b5.seed1", 10, True, {}),
        ("shard.2.b5.seed1", 20, True, {}),
        ("shard.2.b5.seed1", 1, True, {"took_over": True}),
        ("shard.1.b9.seed1", 1000, True, {}),  # of another beam
        ("train.seed1", 1000, False, {"state": "a"}),  # thrown away by the next
        ("train.seed1", 1000, False, {"state": "b"}),
        ("train.seed1", 70, False, {"threads": 2, "state": "a"}),
        ("train.seed1", 30, False, {"threads": 2}),  # of an earlier release
        ("train.seed1", 50, True, {"threads": 2, "state": "a"}),
        ("train.seed1", 1000, False, {}),  # a rerun that made nothing
    ]
    for started, (job, seconds, finished, more) in enumerate(attempts):
        facts = {
            "job": job,
            "started": started,
            "seconds": seconds,
            "finished": finished,
            "gpus": [],
            "threads": 1,
        }
        write_json(tmp_path / f"{started}.json", facts | more)
    shards, trained = r"shard\.\d\.b{beam}\.seed{seed}", (r"train\.seed{seed}", 1)
    needs = {"kd": [(shards, 2), trained, (shards, 2)], "incomplete": [(shards, 3), trained]}
    assert preparation_costs(needs, tmp_path, [1], 5, gpu=None) == {"kd": {"seconds": 331, "unit": "core"}}
    assert preparation_costs(needs, tmp_path, [1], 5, gpu="H100") == {}
    assert preparation_costs(needs, tmp_path, [1, 2], 5, gpu=None) == {}
