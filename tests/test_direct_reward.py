import copy
import logging
import math
import random
import re
from collections import Counter
from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.errors import ExpectedError
from amortized_nmt.evaluation.selection import guarded_merit
from amortized_nmt.progress import Progress
from amortized_nmt.search.batching import pad, unpad
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.deviations import completions, trunks
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import forced_scores, step_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.students import sources as sources_module
from amortized_nmt.students.advantages import Reward, advantages, closest_calls
from amortized_nmt.students.direct_reward import DirectRewardTask, policy_loss
from amortized_nmt.students.rounds import AdvantageBatches, stored_round
from amortized_nmt.students.sources import Recombiner, draw_sources
from amortized_nmt.tokens import EOS, PAD, length_cap
from amortized_nmt.training import distributed
from amortized_nmt.training.adam import FusedAdam
from amortized_nmt.training.binarize import binarize_language
from amortized_nmt.training.soap import Soap
from runs import curves
from school import PAIRS
from stock_fairseq import StockModel
from tiny import FORM, MAX_LENGTH
from toy import WORDS, every_output, toy, untrained_model

LONGEST = 3
SOURCES = [[6, 5], [4], [5, 5, 6]]
GAMMA = 2.0
CPU = torch.device("cpu")
EVERY_DEVIATION = DirectReward(margin=1e3, clip=1e3)


def cap(_):
    return LONGEST


def network_of(model):
    return Network(copy.deepcopy(model.state_dict()), FORM["heads"], True)


def batch_of(policy, reward, sources, length_bonus=0):
    settings = EVERY_DEVIATION.model_copy(update={"length_bonus": length_bonus})
    data = AdvantageBatches(advantages(policy, reward, Ragged.of(sources, CPU), settings, cap))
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


@pytest.mark.parametrize(("seed", "temperature", "bonus"), [(0, 1, 0), (1, 0.3, 0), (2, 2, 0), (0, 1, 0.7)])
def test_the_gradient_is_the_exact_one(forward, reverse, seed, temperature, bonus):
    """Of the expected reward, with entropy, when one step of the greedy output is drawn and not chosen."""
    model = untrained_model(forward, seed).eval()
    reward = Reward(toy(forward, seed), toy(reverse, 10), GAMMA)
    objective = 0
    for source in SOURCES:
        rewards, output = every_reward(reward, source), completed(model, source, ())
        for prefix in (output[:step] for step in range(len(output) + 1)):
            legal, logits = legal_logits(model, source, prefix)
            policy = torch.distributions.Categorical(logits=logits / temperature)
            endings = [completed(model, source, (*prefix, a)) for a in legal]
            outcomes = torch.tensor([rewards[each] + bonus * len(each) for each in endings])
            objective += policy.probs @ outcomes + temperature * policy.entropy()
    loss, _ = policy_loss(model, batch_of(network_of(model), reward, SOURCES, bonus), temperature)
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


def padded_with_caps(sources):
    return pad(sources, CPU), torch.tensor([length_cap(len(source)) for source in sources])


@torch.inference_mode()
def test_a_completion_is_greedy_after_its_token_and_has_the_teachers_score(policy, forward, sources):
    sources, draws = sources[:8], random.Random(0)
    given = policy, forward.network, *padded_with_caps(sources)
    found = trunks(*given, 4)
    stems = unpad(found.outputs)
    assert stems == [each.tokens for each in greedy(policy, sources)]
    assert found.scores.tolist() == pytest.approx(forced_scores(forward.network, sources, stems), abs=1e-3)
    tried = [
        (row, draws.randrange(len(stem) + 1), draws.randrange(4))
        for row, stem in enumerate(stems)
        for _ in range(row % 4 * 2)
    ]
    branches, scores = completions(*given, found, torch.tensor(tried))
    for (row, step, option), output, score in zip(tried, unpad(branches), scores.tolist(), strict=True):
        prefixes = Prefixes(policy, [sources[row]], 1, length_cap)
        written = [*stems[row][:step], int(found.options[row, step, option])]
        while len(prefixes.sentences):
            best = prefixes.best_extensions(1)[2]
            if prefixes.length == len(written):
                written.append(int(best))
            token = torch.tensor([[written[prefixes.length]]])
            prefixes.extend(token, prefixes.scores, token[:, 0] != EOS)
        assert output == written[:-1]
        (terms,) = step_scores(forward.network, [sources[row]], [output])
        assert score == pytest.approx(sum(terms), abs=1e-3)
        assert float(found.forward[row, step, option]) == pytest.approx(terms[step], abs=1e-3)


@torch.inference_mode()
def test_only_the_closest_calls_are_completed(policy, forward, sources):
    settings, counts = DirectReward(deviations=3, margin=3), Counter()
    found = trunks(policy, forward.network, *padded_with_caps(sources), settings.options)
    chosen = closest_calls(found, settings).tolist()
    for row, (options, *scores) in enumerate(zip(*found, strict=True)):
        distances = {
            (step, option): min(float(each[step, 0] - each[step, option]) for each in scores)
            for step, option in (options != PAD).nonzero().tolist()
            if option
        }
        near = sorted((place for place in distances if distances[place] < 3), key=distances.get)
        assert [(step, option) for own, step, option in chosen if own == row] == near[:3]
        counts[len(near) > 3] += 1
    assert counts[True]


def test_gains_do_not_depend_on_batching(policy, forward, reverse, sources, monkeypatch):
    given = (
        policy,
        Reward(forward.network, reverse.network, GAMMA),
        Ragged.of(sources[:12], CPU),
        DirectReward(),
    )
    together = advantages(*given)
    monkeypatch.setattr("amortized_nmt.students.advantages._batch_tokens", lambda _: 400)
    torch.testing.assert_close(advantages(*given), together, atol=1e-3, rtol=0)


def pretend_devices(monkeypatch, devices):
    """One process does the work of all. The list fills with their shares."""
    shares = []
    monkeypatch.setattr(distributed, "world_size", lambda: devices)
    monkeypatch.setattr(distributed, "in_parallel", lambda work, items: shares.extend(items) or work(items))
    return shares


@pytest.mark.parametrize("devices", [2, 5, 40])
def test_devices_get_alike_shares_of_a_round_and_make_one_devices_round(school, monkeypatch, devices):
    alone, together = (school.trainer("rl", round_sentences=23, rollout_precision="fp32") for _ in "12")
    alone.task.prepare_epoch(1, alone.get_model())
    shares = pretend_devices(monkeypatch, devices)
    together.task.prepare_epoch(1, together.get_model())
    torch.testing.assert_close(together.task.recent[0], alone.task.recent[0], atol=1e-3, rtol=0)
    lengths = alone.task.recent[0].source_lengths
    assert len(shares) == min(devices, 23)
    for power in (1, 2):  # work grows faster than length
        work = [int((lengths[rows] ** power).sum()) for rows in shares]
        assert max(work) - min(work) <= lengths.max() ** power


def test_the_time_left_is_told_only_after_whole_rounds(school, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        "amortized_nmt.training.loop.Progress", lambda *given, **_: Progress(*given, interval=0)
    )
    with caplog.at_level(logging.INFO):
        rows = curves(school.train("rl", tmp_path / "model", training={"max_updates": 20}))
    told = [int(each) for each in re.findall(r"(\d+) of 20 updates", caplog.text)]
    round_ends = list({row["epoch"]: row["updates"] for row in rows}.values())
    assert 1 < told[0] < 20 and told in (round_ends, round_ends[:-1])


@pytest.mark.parametrize("damaged", ["policy", "teacher"])
def test_a_nan_in_a_branch_alone_is_refused(forward, reverse, damaged):
    networks = {name: toy(forward, 0) for name in ("policy", "teacher")}
    (output,) = greedy(networks["policy"], [[4]], cap=lambda _: 1)
    networks[damaged].target_embeddings[[word for word in WORDS if word not in output.tokens]] = math.nan
    reward = Reward(networks["teacher"], toy(reverse, 1), GAMMA)
    with pytest.raises(ExpectedError, match="not finite"):
        advantages(networks["policy"], reward, Ragged.of([[4]], CPU), EVERY_DEVIATION, lambda _: 1)


@pytest.mark.parametrize(
    "sources",
    [
        {"sources": [[4], [6, 5]], "lengths": [2, 1]},
        {
            "source_tokens": torch.tensor([4, 6, 5]).int(),
            "source_lengths": torch.tensor([1, 2]),
            "lengths": torch.tensor([2, 1]),
        },
    ],
)
def test_a_round_in_an_earlier_releases_checkpoint_gives_its_batch(sources):
    options = torch.tensor([[5, 6], [EOS, 4], [EOS, PAD]], dtype=torch.int32)
    gains = torch.tensor([[0, 1.5], [0, -2], [0, 0]])
    state = sources | {"options": options, "gains": gains}
    data = AdvantageBatches(stored_round(state))
    assert {name: each.tolist() for name, each in data.collater([data[1], data[0]]).items()} == {
        "id": [1, 0],
        "sources": [[6, 5, EOS], [4, EOS, PAD]],
        "target": [[EOS, PAD], [5, EOS]],
        "options": [[[EOS, PAD], [PAD, PAD]], [[5, 6], [EOS, 4]]],
        "gains": [[[0, 0], [0, 0]], [[0, 1.5], [0, -2]]],
        "weights": [[1, 0], [1, 1]],
    }


@given(
    st.lists(st.lists(st.integers(4, 11), min_size=1, max_size=6), min_size=1, max_size=8), st.integers(0, 9)
)
def test_a_synthetic_source_is_within_the_length_limit_and_of_real_tokens(sentences, seed):
    recombiner = Recombiner(sentences, ["▁a", "b"] * 6, 6)
    made, again = (
        unpad(recombiner.sentences(30, torch.Generator().manual_seed(seed)).padded()) for _ in "12"
    )
    assert made == again
    assert len(made) == 30
    assert all(1 <= len(each) <= 6 for each in made)
    assert set(chain(*made)) <= set(chain(*sentences))


def test_synthetic_sources_are_splices_and_swaps():
    the, sees, cat, dog, ending = range(4, 9)
    pieces = [*"????", "▁the", "▁sees", "▁cat", "▁dog", "s"]

    def made(*sentences):
        found = Recombiner(sentences, pieces, 9).sentences(2000, torch.Generator().manual_seed(0))
        return set(map(tuple, unpad(found.padded())))

    assert (cat, sees, cat) in made([cat, sees, dog], [the, sees, cat])
    # Only a swap can do this, and it does not put a word where an ending was.
    swapped = made([the, cat, sees], [the, dog, the], [the, ending, sees])
    assert (the, dog, sees) in swapped
    assert (the, ending, the) not in swapped


def test_sampled_sources_are_the_reverse_teachers_for_the_training_targets(school, reverse, monkeypatch):
    monkeypatch.setattr(sources_module, "_SAMPLING_TEMPERATURE", 0)
    changes = {"synthetic_share": 1, "synthetic_kind": "sampled", "rollout_precision": "fp32"}
    found = school.trainer("rl", round_sentences=PAIRS, **changes).task.sources_of(1).tolist()
    targets = reverse.encode_sources(read_lines(school.texts[1]), "train")
    expected = [best.tokens for (best,) in StockModel(reverse.folder).generate(targets, 1, 1)]
    assert sorted(found) == sorted(each[:MAX_LENGTH] for each in expected)


def test_mixed_sources_are_recombined_or_translate_recombined_targets(school, reverse, monkeypatch):
    monkeypatch.setattr(sources_module, "_SAMPLING_TEMPERATURE", 0)
    changes = {"synthetic_share": 1, "synthetic_kind": "mixed", "rollout_precision": "fp32"}
    task, made, original = school.trainer("rl", round_sentences=41, **changes).task, {}, Recombiner.sentences
    monkeypatch.setattr(Recombiner, "sentences", lambda *given: made.setdefault(given[0], original(*given)))
    found = task.sources_of(1).tolist()
    sources, targets = (made[each].tolist() for each in (task.source_recombiner, task.target_recombiner))
    real = reverse.encode_sources(read_lines(school.texts[1]), "train")
    assert (len(sources), len(targets)) == (20, 21)
    assert set(chain(*targets)) <= set(chain(*real)) and any(each not in real for each in targets)
    translated = [best.tokens[:MAX_LENGTH] for (best,) in StockModel(reverse.folder).generate(targets, 1, 1)]
    assert sorted(found) == sorted(sources + translated)


@pytest.mark.parametrize("devices", [3, 40])
def test_devices_share_the_sampling_and_draw_one_devices_sources(school, monkeypatch, devices):
    task = school.trainer("rl", round_sentences=23, synthetic_share=1, synthetic_kind="sampled").task
    alone = task.sources_of(1).tolist()
    shares = pretend_devices(monkeypatch, devices)
    assert task.sources_of(1).tolist() == alone
    assert len(shares) == min(devices, 23)


def test_sampled_sources_do_not_depend_on_batching(school, monkeypatch):
    task = school.trainer("rl", synthetic_share=1, synthetic_kind="sampled").task
    together = task.sources_of(1).tolist()
    monkeypatch.setattr("amortized_nmt.search.stepwise.default_batch_tokens", lambda _: 1)
    assert task.sources_of(1).tolist() == together


@pytest.mark.parametrize("kind", ["recombined", "sampled", "mixed"])
def test_a_round_has_its_share_of_synthetic_sources(school, forward, kind):
    task = school.trainer("rl", round_sentences=2 * PAIRS, synthetic_share=0.5, synthetic_kind=kind).task
    real = Counter(map(tuple, forward.encode_sources(list(read_lines(school.texts[0])), "train")))
    first, second = (Counter(map(tuple, unpad(task.sources_of(number).padded()))) for number in (1, 2))
    assert first.total() == 2 * PAIRS
    assert first >= real
    assert len(first.keys() - real.keys() - second.keys()) > PAIRS / 4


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
    assert sorted(unpad(task.sources_of(1).padded())) == sorted(expected)


def test_settings_that_say_nothing_still_mean_what_they_did_in_the_first_release():
    """Defaults are left out of a rule's params, so a new one would mix old models with new."""
    assert (DirectReward().optimiser, DirectReward().synthetic_share) == ("adam", 0)
    assert (DirectReward().synthetic_kind, DirectReward().length_bonus) == ("recombined", 0)
    assert (
        DirectReward().untried_weight == DirectReward().embedding_rate == DirectReward().average_updates == 1
    )


@pytest.mark.parametrize(("name", "kind"), [("adam", FusedAdam), ("soap", Soap)])
def test_the_optimiser_is_the_one_that_the_settings_name(school, name, kind):
    assert type(school.trainer("rl", optimiser=name).optimizer.optimizer) is kind


def test_a_step_with_no_completed_option_has_the_untried_weight(policy, forward, reverse, sources):
    reward, sources = Reward(forward.network, reverse.network, GAMMA), sources[:12]
    settings = DirectReward(deviations=2, margin=3, untried_weight=0.25)
    data = AdvantageBatches(advantages(policy, reward, Ragged.of(sources, CPU), settings))
    batch = data.collater([data[row] for row in range(len(data))])
    with torch.inference_mode():
        found = trunks(policy, forward.network, *padded_with_caps(sources), settings.options)
    tried = torch.zeros_like(batch["weights"])
    for row, step, _ in closest_calls(found, settings).tolist():
        tried[row, step] = 1
    untried = (batch["target"] != PAD).float() - tried
    assert tried.any() and untried.any()
    assert torch.equal(batch["weights"], tried + 0.25 * untried)


def test_a_steps_weight_scales_its_own_loss(forward, reverse):
    model = untrained_model(forward, 0).eval()
    batch = batch_of(network_of(model), Reward(toy(forward, 0), toy(reverse, 10), GAMMA), SOURCES)
    batch["weights"][0] = 0.25
    alone = [
        policy_loss(
            model,
            {name: each[row : row + 1] for name, each in batch.items()}
            | {"weights": torch.ones_like(batch["weights"][:1])},
            1,
        )[0].item()
        for row in range(3)
    ]
    assert alone[0] > 0.1
    assert policy_loss(model, batch, 1)[0].item() == pytest.approx(0.25 * alone[0] + sum(alone[1:]), rel=1e-4)


def weights_by_update(trainer, updates):
    """Of the model that is being trained, from its start."""
    task, model = trainer.task, trainer.get_model()
    task.prepare_epoch(1, model)
    data, weights = task.dataset("train"), [copy.deepcopy(model.state_dict())]
    for _ in range(updates):
        trainer.train_step([data.collater([data[row] for row in range(8)])])
        weights.append(copy.deepcopy(model.state_dict()))
    return weights


def test_the_embeddings_alone_get_their_share_of_the_learning_rate(school):
    # The first update's rate is 0.
    (start, _, whole), (_, _, partial) = (
        weights_by_update(school.trainer("rl", embedding_rate=rate), 2) for rate in (1, 0.25)
    )
    tables = [name for name in start if "embed_tokens" in name or "output_projection" in name]
    assert len(tables) == 3
    for name in (name for name in start if not name.endswith("_float_tensor")):
        assert name not in tables or not torch.equal(whole[name], start[name])
        expected = (whole[name] - start[name]) * (0.25 if name in tables else 1)
        torch.testing.assert_close(partial[name] - start[name], expected, atol=1e-6, rtol=0)


def test_the_average_is_what_translates_a_round_is_validated_and_is_kept(school):
    trainer = school.trainer("rl", average_updates=4, replays=1, training={"learning_rate": 1e-2})
    task, model, (expected, *later) = trainer.task, trainer.get_model(), weights_by_update(trainer, 4)
    for weights in later:
        expected = {name: 0.75 * each + 0.25 * weights[name] for name, each in expected.items()}
    kept = task.inference_weights(model)
    for name, _ in model.named_parameters():
        torch.testing.assert_close(kept[name], expected[name], atol=1e-6, rtol=0)

    plain = school.trainer("rl", replays=1)
    plain.get_model().load_state_dict(kept)
    losses = [
        each.validate(own)["valid_loss"]
        for each, own in [(task, model), (plain.task, plain.get_model()), (plain.task, model)]
    ]
    assert losses[0] == losses[1] != losses[2]
    task.prepare_epoch(2, model)
    plain.task.prepare_epoch(2, plain.get_model())
    torch.testing.assert_close(task.recent[0], plain.task.recent[0])
