import math
import random
from collections import Counter
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.errors import ExpectedError
from amortized_nmt.models import Model
from amortized_nmt.search.batching import run_in_batches, run_in_slices
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy, sample, sampler
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.tokens import EOS, Candidate, best_candidate, length_cap
from toy import WORDS, every_output, toy


def test_exhaustive_beam_finds_the_brute_force_argmax(forward, reverse):
    outputs, changed_by_reranking = every_output(4), 0
    for seed, source in product(range(4), [[4], [6, 5], [5, 5, 4, 6]]):
        there, back = toy(forward, seed), toy(reverse, seed + 10)
        forward_scores = [forced_scores(there, [source], [output])[0] for output in outputs]
        reverse_scores = [forced_scores(back, [output], [source])[0] for output in outputs]
        # Wider than the vocabulary, and than the number of outputs.
        (found,) = nbest_lists(there, back, [source], beam=200, cap=lambda _: 4)
        assert sorted(each.tokens for each in found) == sorted(outputs)
        winners = []
        for gamma in (0, 0.9, 5):
            rewards = [f + gamma * r for f, r in zip(forward_scores, reverse_scores, strict=True)]
            winner = best_candidate(found, gamma)
            assert winner.tokens == outputs[rewards.index(max(rewards))]
            assert winner.reward(gamma) == pytest.approx(max(rewards), abs=1e-3)
            winners.append(winner)
        changed_by_reranking += winners[0] != winners[-1]
    assert changed_by_reranking


@pytest.mark.parametrize("beam", [1, 4, 30])
def test_search_scores_are_forced_scores(forward, reverse, sources, beam):
    for source, found in zip(
        sources, nbest_lists(forward.network, reverse.network, sources, beam), strict=True
    ):
        outputs, copies = [each.tokens for each in found], [source] * len(found)
        assert len({tuple(output) for output in outputs}) == beam
        there, back = (
            forced_scores(forward.network, copies, outputs),
            forced_scores(reverse.network, outputs, copies),
        )
        assert [each.forward for each in found] == pytest.approx(there, abs=1e-3)
        assert [each.reverse for each in found] == pytest.approx(back, abs=1e-3)


@pytest.mark.parametrize("beam", [1, 8])
@pytest.mark.parametrize("batch_tokens", [1, 700, 10**6])
def test_batch_size_and_order_change_nothing(forward, reverse, sources, beam, batch_tokens):
    sources = [*sources, [], sources[0][:1]]
    expected = nbest_lists(forward.network, reverse.network, sources, beam)
    order = random.Random(batch_tokens).sample(range(len(sources)), len(sources))
    shuffled = nbest_lists(forward.network, reverse.network, [sources[i] for i in order], beam, batch_tokens)
    for index, found in zip(order, shuffled, strict=True):
        assert [each.tokens for each in found] == [each.tokens for each in expected[index]]
        rewards = [each.reward(1) for each in expected[index]]
        assert [each.reward(1) for each in found] == pytest.approx(rewards, abs=1e-4)


def test_a_beam_of_one_is_greedy(forward, sources):
    beams = beam_search(forward.network, sources, 1)
    assert [best.tokens for (best,) in beams] == [each.tokens for each in greedy(forward.network, sources)]


@pytest.mark.parametrize("beam", [1, 3])
def test_the_length_cap_is_each_sentences_own(forward, beam):
    never_ends = toy(forward, 0, eos_bias=-30)
    lists = nbest_lists(never_ends, None, [[4] * 29, [5] * 4, []], beam)
    assert [{len(each.tokens) for each in found} for found in lists] == [{56}, {26}, {0}]
    assert [length_cap(29), length_cap(4)] == [56, 26]


@pytest.mark.parametrize("beam", [1, 5])
def test_a_source_never_gets_an_empty_or_blank_translation(forward, beam):
    eager_to_end = toy(forward, 0, blank=[4, 5], eos_bias=30)
    (found,) = nbest_lists(eager_to_end, None, [[4, 5]], beam)
    assert found
    assert all(6 in each.tokens for each in found)


def test_samples_in_tensors_are_those_of_the_same_random_numbers(forward, sources):
    ordered = sorted(sources, key=len, reverse=True)
    counts = [length_cap(len(source)) + 1 if source else 1 for source in ordered]
    numbers = torch.rand(sum(counts), generator=torch.Generator().manual_seed(3)).split(counts)
    streams = [SimpleNamespace(random=iter(each.tolist()).__next__) for each in numbers]
    given, generator = Ragged.of(ordered, torch.device("cpu")), torch.Generator().manual_seed(3)
    outputs_of, rows = sampler(forward.network, given, generator, 1.3), torch.arange(len(ordered))
    expected = [each.tokens for each in sample(forward.network, ordered, streams, 1.3)]
    assert outputs_of(rows).tolist() == expected
    assert outputs_of(rows[1::3]).tolist() == expected[1::3]


def test_samples_follow_the_models_distribution(forward):
    network, source, draws = toy(forward, 1), [4, 6], 6000
    drawn = sample(network, [source] * draws, [random.Random(0)] * draws, cap=lambda _: 1)
    # With room for one token, only the first is drawn. Its probability comes from forcing EOS after nothing.
    states = network.decode(
        torch.tensor([[EOS]]),
        network.positions(1),
        network.encode(torch.tensor([[*source, EOS]])),
        network.attend_causally,
    )
    expected = network.log_probabilities(states[0])[0, WORDS].softmax(dim=0)
    counts = Counter(each.tokens[0] for each in drawn)
    assert [counts[word] / draws for word in WORDS] == pytest.approx(expected.tolist(), abs=0.02)


def test_sampling_is_seeded_scored_and_greedy_when_cold(forward, sources):
    def draw(temperature, batch_tokens=None):
        streams = list(map(random.Random, range(len(sources))))
        return sample(forward.network, sources, streams, temperature, batch_tokens)

    assert draw(1.0) == draw(1.0) != draw(0.0) == greedy(forward.network, sources)
    hot = draw(1.3)
    assert [each.tokens for each in draw(1.3, batch_tokens=1)] == [each.tokens for each in hot]
    forced = forced_scores(forward.network, sources, [each.tokens for each in hot])
    assert [each.forward for each in hot] == pytest.approx(forced, abs=1e-3)


def test_bf16_is_repeatable_and_close(forward, sources):
    network = Model(forward.folder, "cpu", "bf16").network
    first = beam_search(network, sources[:10], 5)
    assert first == beam_search(network, sources[:10], 5)
    exact = forced_scores(forward.network, sources[:10], [found[0].tokens for found in first])
    assert [found[0].forward for found in first] == pytest.approx(exact, abs=0.5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_processor(forward, reverse, sources):
    def winners(device):
        networks = (Model(model.folder, device).network for model in (forward, reverse))
        return [best_candidate(found, 0.9).tokens for found in nbest_lists(*networks, sources, 10)]

    assert winners("cuda") == winners("cpu")


def test_ties_go_to_the_earlier_candidate():
    candidates = [Candidate([4], -9, -9), Candidate([5], -1, -2), Candidate([6], -2, -1)]
    assert best_candidate(candidates, 1).tokens == [5]


def test_damaged_weights_are_an_error(forward, sources):
    weights = read_weights(forward.folder)
    weights["decoder.layers.0.fc1.bias"][0] = math.nan
    network = Network(weights, 2, True)
    for beam in (1, 3):
        with pytest.raises(ExpectedError, match="not finite"):
            nbest_lists(network, None, sources, beam)


@given(st.lists(st.integers(1, 50)), st.integers(1, 400), st.integers(1, 6))
def test_batches_that_run_out_of_memory_are_split_and_lose_nothing(sizes, budget, fits):
    def run(batch):
        assert len(batch) == 1 or len(batch) * max(sizes[index] for index in batch) <= budget
        if len(batch) > fits:
            raise torch.OutOfMemoryError
        return [f"result {index}" for index in batch]

    assert run_in_batches(run, sizes, budget) == [f"result {index}" for index in range(len(sizes))]


@given(st.lists(st.integers(1, 50)), st.integers(1, 400), st.integers(1, 6))
def test_slices_that_run_out_of_memory_are_split_and_lose_nothing(sizes, budget, fits):
    done = []

    def run(batch):
        own = sizes[batch]
        assert len(own) == 1 or len(own) * max(own) <= budget
        if len(own) > fits:
            raise torch.OutOfMemoryError
        done.extend(range(batch.start, batch.stop))

    run_in_slices(run, torch.tensor(sizes, dtype=torch.long), budget)
    assert done == list(range(len(sizes)))


def test_a_real_failed_allocation_is_recognised():
    with pytest.raises(ExpectedError, match="does not fit in memory"):
        run_in_batches(lambda _: torch.empty(2**60, dtype=torch.uint8), [1, 1], 10)
