import pytest
import torch

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.search.beam import beam_search, search_prefixes
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.tokens import length_cap
from stock_fairseq import StockModel


@pytest.fixture(scope="module", params=["forward", "reverse"])
def case(request, corpus):
    model = request.getfixturevalue(request.param)
    languages = (model.description.source, model.description.target)
    sides = [model.encode_sources(read_lines(corpus.folder / f"test.{each}"), "test") for each in languages]
    return model, StockModel(model.folder), *sides


def assert_same(ours, theirs):
    assert [each.tokens for each in ours] == [each.tokens for each in theirs]
    assert [each.forward for each in ours] == pytest.approx([each.forward for each in theirs], abs=1e-3)


def narrowest_cut(network, source, beam):
    """The least gap between the last extension that a beam keeps and the next. Rounding decides a tie."""
    gaps = []

    class Watched(Prefixes):
        def best_extensions(self, count, endings):
            found = super().best_extensions(count + 1, endings)
            gaps.extend(-found[0][0, beam - 1 :].diff().nan_to_num(-1))
            return (each[:, :count] for each in found)

    with torch.inference_mode():
        search_prefixes(Watched(network, [source], beam, length_cap), beam)
    return min(gaps)


def test_greedy(case):
    model, stock, sources, _ = case
    ours = greedy(model.network, sources)
    assert len({tuple(each.tokens) for each in ours}) > 20  # the model reads its source
    # One sentence a batch, because fairseq's length cap is that of the batch's longest.
    assert_same(ours, [best for (best,) in stock.generate(sources, 1, batch_sentences=1)])


@pytest.mark.parametrize("beam", [2, 5, 20])
def test_whole_nbest_list(case, beam):
    model, stock, sources, _ = case
    theirs = stock.generate(sources, beam, batch_sentences=1)
    lists = zip(sources, beam_search(model.network, sources, beam), theirs, strict=True)
    decided = [pair for source, *pair in lists if narrowest_cut(model.network, source, beam) > 2e-5]
    assert len(decided) >= len(sources) - 3
    for pair in decided:
        assert_same(*pair)


def test_forced_scores(case):
    model, stock, sources, targets = case
    theirs = stock.score(sources, targets, batch_sentences=8)
    assert forced_scores(model.network, sources, targets) == pytest.approx(theirs, abs=1e-3)


def test_dictionary_and_parameter_count(case):
    model, stock, *_ = case
    assert len(stock.dictionary) == len(model.vocabulary)
    parameters = sum(each.numel() for each in stock.models[0].parameters())
    assert parameters == model.description.training["parameters"]
