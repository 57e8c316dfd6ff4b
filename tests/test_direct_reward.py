import copy
import logging
import random
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.evaluation.selection import guarded_merit
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.deviations import completions, trunks
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.students.advantages import Reward, advantages, closest_calls
from amortized_nmt.students.direct_reward import DirectRewardTask, policy_loss
from amortized_nmt.students.rounds import AdvantageBatches, draw_sources
from amortized_nmt.tokens import EOS, PAD, length_cap
from amortized_nmt.training.binarize import binarize_language
from runs import curves
from school import PAIRS
from tiny import FORM, MAX_LENGTH
from toy import WORDS, every_output, toy, untrained_model

LONGEST = 3
SOURCES = [[6, 5], [4], [5, 5, 6]]
GAMMA = 2.0
EVERY_DEVIATION = DirectReward(margin=1e3, clip=1e3)


def cap(_):
    return LONGEST


def network_of(model):
    return Network(copy.deepcopy(model.state_dict()), FORM["heads"], True)


def batch_of(policy, reward, sources):
    data = AdvantageBatches(advantages(policy, reward, sources, EVERY_DEVIATION, cap))
    return data.collater([data[row] for row in range(len(data))])


def every_reward(reward, source):
    outputs = every_output(LONGEST)
    copies = [source] * len(outputs)
    scores = forced_scores(reward.forward, copies, outputs), forced_scores(reward.reverse, outputs, copies)
    return {tuple(y): there + GAMMA * back for y, there, back in zip(outputs, *scores, strict=True)}


def legal_logits(model, source, prefix):
    """By fairseq's own forward pass."""
    legal = [EOS] if len(prefix) == LONGEST else [*WORDS, EOS] if prefix else WORDS
    inputs = torch.tensor([[*source, EOS]]), torch.tensor([len(source) + 1]), torch.tensor([[EOS, *prefix]])
    return legal, model(*inputs)[0][0, -1, legal]


def completed(model, source, prefix):
    while EOS not in prefix:
        legal, logits = legal_logits(model, source, prefix)
        prefix = (*prefix, legal[logits.argmax()])
    return prefix[:-1]


@pytest.mark.parametrize(("seed", "temperature"), [(0, 1), (1, 0.3), (2, 2)])
def test_the_gradient_is_the_exact_one(forward, reverse, seed, temperature):
    """Of the expected reward, with entropy, when one step of the greedy output is drawn and not chosen."""
    model = untrained_model(forward, seed).eval()
    reward = Reward(toy(forward, seed), toy(reverse, 10), GAMMA)
    objective = 0
    for source in SOURCES:
        rewards, output = every_reward(reward, source), completed(model, source, ())
        for prefix in (output[:step] for step in range(len(output) + 1)):
            legal, logits = legal_logits(model, source, prefix)
            policy = torch.distributions.Categorical(logits=logits / temperature)
            outcomes = torch.tensor([rewards[completed(model, source, (*prefix, a))] for a in legal])
            objective += policy.probs @ outcomes + temperature * policy.entropy()
    loss, _ = policy_loss(model, batch_of(network_of(model), reward, SOURCES), temperature)
    exact, ours = (
        torch.cat([part.flatten() for part in torch.autograd.grad(each, list(model.parameters()))])
        for each in (objective, -loss)
    )
    assert exact.norm() > 1
    assert (ours - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("seed", range(5))
def test_training_from_the_teacher_reaches_the_argmax_of_the_reward(forward, reverse, seed):
    model = untrained_model(forward, seed).eval()
    reward = Reward(network_of(model), toy(reverse, 10 + seed), GAMMA)
    best = [list(max(each, key=each.get)) for each in (every_reward(reward, source) for source in SOURCES)]
    assert best != [each.tokens for each in greedy(reward.forward, SOURCES, cap=cap)]
    assert best != [each[0].tokens for each in beam_search(reward.forward, SOURCES, 40, cap=cap)]
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(12):
        batch = batch_of(network_of(model), reward, SOURCES)
        for _ in range(10):
            optimiser.zero_grad()
            policy_loss(model, batch, 1)[0].backward()
            optimiser.step()
    assert [each.tokens for each in greedy(network_of(model), SOURCES, cap=cap)] == best


@pytest.fixture(scope="module")
def policy(forward):
    """Near the teacher, and not the teacher."""
    weights = torch.load(forward.folder / "model.pt", weights_only=False)["model"]
    generator = torch.Generator().manual_seed(0)
    for name, value in weights.items():
        if "fc" in name:
            value += 0.05 * torch.randn(value.shape, generator=generator)
    return Network(weights, FORM["heads"], True, forward.network.is_blank.nonzero()[:, 0].tolist())


def test_a_completion_is_greedy_after_its_token_and_has_the_teachers_score(policy, forward, sources):
    sources, draws = sources[:8], random.Random(0)
    found = trunks(policy, forward.network, sources, 4)
    assert [each.output.tokens for each in found] == [each.tokens for each in greedy(policy, sources)]
    tried = [
        [(draws.randrange(len(trunk.options) - 1), draws.randrange(4)) for _ in range(row % 4 * 2)]
        for row, trunk in enumerate(found)
    ]
    branches = completions(policy, forward.network, sources, found, tried)
    for source, trunk, deviations, outputs in zip(sources, found, tried, branches, strict=True):
        for (step, option), output in zip(deviations, outputs, strict=True):
            prefixes = Prefixes(policy, [source], 1, length_cap)
            written = [*trunk.output.tokens[:step], int(trunk.options[step, option])]
            while prefixes.length == 0 or len(prefixes.sentences):
                best = prefixes.best_extensions(1)[2]
                if prefixes.length == len(written):
                    written.append(int(best))
                token = torch.tensor([[written[prefixes.length]]])
                prefixes.extend(token, prefixes.scores, token[:, 0] != EOS)
            assert output.tokens == written[:-1]
        outputs = [trunk.output, *outputs]
        scores = forced_scores(forward.network, [source] * len(outputs), [each.tokens for each in outputs])
        assert [each.forward for each in outputs] == pytest.approx(scores, abs=1e-3)


def test_only_the_closest_calls_are_completed(policy, forward, sources):
    settings, counts = DirectReward(deviations=3, margin=3), Counter()
    for trunk in trunks(policy, forward.network, sources, settings.options):
        distances = {
            (step, option): min(float(each[step, 0] - each[step, option]) for each in trunk[1:])
            for step, option in (trunk.options != PAD).nonzero().tolist()
            if option
        }
        near = sorted((place for place in distances if distances[place] < 3), key=distances.get)
        assert closest_calls(trunk, settings) == near[:3]
        counts[len(near) > 3] += 1
    assert counts[True]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 40), st.integers(0, 9))
def test_no_source_is_drawn_twice_before_all_have_come(sizes, count, seed):
    texts = [[torch.tensor([text, line, EOS]) for line in range(size)] for text, size in enumerate(sizes)]
    drawn = Counter(map(tuple, draw_sources(texts, count, random.Random(seed))))
    times = [drawn[text, line] for text, size in enumerate(sizes) for line in range(size)]
    assert sum(times) == drawn.total() == count
    assert max(times) - min(times) <= 1


def test_the_best_reward_wins_only_with_beams_bleu():
    def kept(*rows):
        scores = [{"valid_bleu": bleu, "valid_reward": reward, "beam_bleu": 30} for bleu, reward in rows]
        return scores.index(max(scores, key=guarded_merit))

    assert kept((29.9, -1), (30, -5), (35, -6)) == 1
    assert kept((28, -1), (29, -9), (27, -2)) == 1


@pytest.mark.parametrize("beam_bleu", [0, 100])
def test_a_run_keeps_that_checkpoint_and_says_if_none_qualifies(
    school, tmp_path, monkeypatch, caplog, beam_bleu
):
    monkeypatch.setattr(DirectRewardTask, "beam_bleu", beam_bleu)
    with caplog.at_level(logging.WARNING):
        model = school.train("rl", tmp_path / "model", training={"validate_updates": 3})
    kept = read_json(model / "model.json")["training"]["selected"]
    column = "valid_bleu" if beam_bleu else "valid_reward"
    assert kept[column] == pytest.approx(max(row[column] for row in curves(model)), abs=1e-4)
    assert ("no checkpoint reached beam's validation BLEU" in caplog.text) == bool(beam_bleu)


def test_monolingual_sources_join_the_rounds(school, corpus, forward, tmp_path):
    lines = list(read_lines(corpus.texts["test"][0]))
    write_lines(tmp_path / "more.de", lines)
    binarize_language([tmp_path / "more.de"], "de", corpus.subwords, MAX_LENGTH, tmp_path / "more")
    task = school.trainer("rl", [tmp_path / "more"], round_sentences=PAIRS + len(lines)).task
    expected = forward.encode_sources([*read_lines(school.texts[0]), *lines], "train")
    assert sorted(task.sources_of(1)) == sorted(expected)
