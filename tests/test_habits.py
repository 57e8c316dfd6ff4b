import numpy
import pytest

from amortized_nmt.evaluation.habits import habit_counts, habit_estimate
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.settings.evaluation import BleuForLanguage

ENGLISH = BleuForLanguage(language="en")
LINES = [
    # `Hund` is copied twice. The reference keeps `Anna` too, and neither `3` nor `!` has a letter.
    ("Anna sieht 3 Mal den Hund!", "Anna sees the hund, the Hund 3 times!", "Anna sees the dog thrice."),
    ("Guten Tag", "", "Good day"),
    ("", "", ""),
]


def test_counts_match_a_case_worked_out_by_hand():
    assert {name: each.tolist() for name, each in habit_counts(LINES, ENGLISH).items()} == {
        "copy_rate": [[2, 10], [0, 0], [0, 0]],
        "length_ratio": [[10, 6], [0, 2], [0, 0]],
        "repetition": [[2, 5], [0, 0], [0, 0]],
    }


def test_the_length_ratio_is_sacrebleus():
    _, outputs, references = map(list, zip(*LINES, strict=True))
    theirs = bleu_metric(ENGLISH).corpus_score(outputs, [references]).ratio
    assert habit_estimate(habit_counts(LINES, ENGLISH)["length_ratio"], 10).value == pytest.approx(theirs)


def test_nothing_to_count_gives_no_figure_and_no_interval():
    assert habit_estimate(numpy.zeros((3, 2), int), 50) is None
    assert habit_estimate(numpy.array([[1, 4], [0, 0]]), 50)[:2] == (0.25, None)
    assert set(habit_estimate(numpy.array([[1, 4], [0, 1]]), 50).resamples) == {0, 0.2, 0.25}


def test_a_copy_counts_though_the_model_read_it_without_diacritics():
    lines = [("O țară lângă Brașov", "a tara near brasov", "A country near Brașov")]
    stripping = BleuForLanguage(language="en", source_lacks_diacritics=True)
    assert habit_counts(lines, stripping)["copy_rate"].tolist() == [[1, 4]]
    assert habit_counts(lines, ENGLISH)["copy_rate"].tolist() == [[0, 4]]
