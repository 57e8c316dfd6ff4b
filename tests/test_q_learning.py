import copy
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.pseudo.trajectories import with_rewards
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.training import QLearning
from amortized_nmt.stored.model_folder import read_description, read_weights
from amortized_nmt.students.gamma_stages import GammaStages
from amortized_nmt.students.q_learning import (
    Values,
    add_value_head,
    lambda_targets,
    q_and_targets,
    q_values,
)
from amortized_nmt.students.replay import Experience, TrajectoryBatches
from amortized_nmt.tokens import BOS, EOS, PAD, UNK
from runs import curves
from school import GAMMA
from stock_fairseq import StockModel
from tiny import FORM
from toy import WORDS, every_output, toy, untrained_model

LONGEST = 3
SOURCE = [6, 5]
TOY_GAMMA = 2.0


def cap(_):
    return LONGEST


class Enumerable:
    """Every trajectory of a three-word toy, its rewards, and Q* by brute force."""

    def __init__(self, forward, reverse):
        self.forward, self.there, self.back = forward, toy(forward, 0), toy(reverse, 10)
        self.outputs = every_output(LONGEST)
        copies = [SOURCE] * len(self.outputs)
        self.likelihoods = forced_scores(self.there, copies, self.outputs)
        reverse_scores = forced_scores(self.back, self.outputs, copies)
        self.rewards = [f + TOY_GAMMA * r for f, r in zip(self.likelihoods, reverse_scores, strict=True)]
        self.teachers_output = greedy(self.there, [SOURCE], cap=cap)[0].tokens
        self.steps = with_rewards(self.there, self.back, copies, self.outputs)
        anchor = self.steps[self.outputs.index(self.teachers_output)]
        data = TrajectoryBatches([Experience(SOURCE, steps, anchor) for steps in self.steps])
        self.batch = data.collater([data[row] for row in range(len(data))])

    def best_of(self, scores):
        return self.outputs[scores.index(max(scores))]

    def exact_values(self):
        """Q*(s_t, y_t): the best reward of any output that starts so, less what was paid before step t."""
        ended, exact = (
            [[*output, EOS] for output in self.outputs],
            torch.zeros(len(self.outputs), LONGEST + 1),
        )
        for row, actions in enumerate(ended):
            for step in range(len(actions)):
                pairs = zip(ended, self.rewards, strict=True)
                best = max(reward for other, reward in pairs if other[: step + 1] == actions[: step + 1])
                exact[row, step] = best - float(self.steps[row]["forward"][:step].sum())
        return exact

    def model(self, form):
        model = untrained_model(self.forward)
        if form != "plain":
            add_value_head(model, FORM["width"])
        return model


@pytest.fixture(scope="module")
def problem(forward, reverse):
    return Enumerable(forward, reverse)


class Table(torch.nn.Module):
    """A stand-in for the transformer with free features for every prefix, so that it can fit any Q."""

    def __init__(self, form):
        super().__init__()
        torch.manual_seed(0)
        self.tokens = WORDS[-1] + 1
        self.features = torch.nn.Embedding(self.tokens**LONGEST, 16)
        self.decoder = torch.nn.ModuleDict(
            {"output_projection": torch.nn.Linear(16, self.tokens, bias=False)}
        )
        if form != "plain":
            add_value_head(self, 16)

    def forward(self, sources, lengths, previous, features_only):
        digits = torch.tensor([0, *(self.tokens**place for place in range(LONGEST))])
        return self.features((previous * digits).cumsum(dim=1)), None


def learn(problem, model, settings, rate, updates):
    """Q(s_t, y_t) after training on all trajectories."""
    target_model = copy.deepcopy(model).eval()
    optimiser = torch.optim.Adam(model.parameters(), rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, updates)
    for update in range(updates):
        if update % 10 == 0:
            target_model.load_state_dict(model.state_dict())
        values, targets = q_and_targets(
            model, target_model, problem.batch, settings, TOY_GAMMA, problem.there.is_blank, cap
        )
        optimiser.zero_grad()
        (values - targets).square().mean().backward()
        optimiser.step()
        schedule.step()
    return values.detach()


@pytest.mark.parametrize("decay", [0, 0.8])
@pytest.mark.parametrize("form", ["plain", "dueling", "anchored"])
def test_every_form_converges_to_the_exact_values(problem, form, decay):
    values = learn(problem, Table(form), QLearning(form=form, trace_decay=decay), 2e-2, 2600)
    torch.testing.assert_close(values, problem.exact_values(), atol=0.01, rtol=0)


def test_a_transformer_learns_the_exact_values_and_decodes_the_argmax_of_the_reward(problem):
    best = problem.best_of(problem.rewards)
    assert best not in (problem.teachers_output, problem.best_of(problem.likelihoods))
    model = problem.model("anchored")
    values = learn(problem, model, QLearning(form="anchored", trace_decay=0.8), 3e-3, 1200)
    torch.testing.assert_close(values, problem.exact_values(), atol=0.05, rtol=0)
    assert greedy(Network(model.state_dict(), FORM["heads"], True), [SOURCE], cap=cap)[0].tokens == best


@pytest.mark.parametrize("favourite", [BOS, PAD, UNK, EOS, WORDS[0]])
def test_every_max_is_over_legal_actions(problem, favourite):
    model = problem.model("plain")
    # A constant last state makes the logits constant: the first column of the output layer.
    model.decoder.layer_norm.weight.data.zero_()
    model.decoder.layer_norm.bias.data = torch.eye(FORM["width"])[0]
    logits = model.decoder.output_projection.weight.data[:, 0]
    logits[favourite] = 50
    legal = [WORDS, [*WORDS, EOS], [*WORDS, EOS], [EOS]]
    best = q_values(model, problem.batch, "plain", TOY_GAMMA, problem.there.is_blank, cap).best[-1]
    assert best.tolist() == pytest.approx([float(logits[actions].max()) for actions in legal])


@given(st.integers(1, 6), st.integers(0, 3), st.sampled_from([0, 0.3, 0.9, 1]), st.integers(0, 99))
def test_lambda_targets_follow_their_recursion(length, padding, decay, seed):
    drawn = torch.randn(3, 1, length + padding, generator=torch.Generator().manual_seed(seed))
    drawn[..., length:] = 0
    rewards, taken, best = drawn[:, 0].tolist()
    expected = [rewards[length - 1]]
    for step in reversed(range(length - 1)):
        expected.insert(0, rewards[step] + best[step + 1] + decay * (expected[0] - taken[step + 1]))
    found = lambda_targets(drawn[0], Values(drawn[1], drawn[2]), decay)
    assert found[0].tolist() == pytest.approx(expected + [0] * padding, abs=1e-5)


def test_gamma_rises_only_when_the_error_has_stopped_falling():
    stages, gammas = GammaStages(QLearning(), tuned=0.4), []
    for number, error in enumerate([9, 8, 7, 6, 5, 5, 5, 3, 3, 3, 2, 2, 2, 2]):
        stages.review(101 + number, error)
        gammas.append(stages.gamma)
    assert gammas == [0.1] * 6 + [0.3] * 3 + [0.4] * 5


@pytest.mark.parametrize("tuned", [0, 0.1, 0.9, 7])
def test_the_tuned_gamma_gets_half_of_the_updates_even_without_convergence(tuned):
    stages = GammaStages(QLearning(), tuned)
    assert stages.gamma == min(0.1, tuned)
    assert not any(stages.review(updates, 1e4 / updates) for updates in range(500, 5001, 500))
    assert stages.gamma == tuned


@pytest.mark.parametrize("updates", [3, 4])
def test_a_run_shorter_than_one_round_still_ends_at_the_tuned_gamma(school, tmp_path, updates):
    training = {"max_updates": updates, "batch_tokens": 100}
    model = school.train("q", tmp_path / "q", training=training)
    assert {row["epoch"] for row in curves(model)} == {1}
    assert read_description(model).training["selected"]["gamma"] == GAMMA


def test_the_criterion_is_the_squared_td_error_of_stock_fairseqs_logits(school, forward, reverse):
    trainer = school.trainer("q", form="plain", gamma_start=0.3)
    model, task = trainer.get_model(), trainer.task
    model.decoder.layers[1].fc2.weight.data.zero_()  # the target network stays the teacher
    task.prepare_epoch(1, model)
    data, teacher, expected = task.dataset("train"), StockModel(forward.folder).models[0], 0
    illegal, back = torch.tensor([BOS, PAD, UNK]), StockModel(reverse.folder)
    for source, steps, _ in data.items[:6]:
        actions = torch.tensor(steps["token"].tolist())
        inputs = torch.tensor([[*source, EOS]]), torch.tensor([len(source) + 1]), actions.roll(1)[None]
        with torch.no_grad():
            own, lagged = (each(*inputs)[0][0] for each in (model, teacher))
        rewards = lagged.log_softmax(dim=1).gather(1, actions[:, None])[:, 0]
        rewards[-1] += 0.3 * back.score([actions[:-1].tolist()], [source], 1)[0]
        rewards[:-1] += lagged[1:].index_fill(1, illegal, -torch.inf).amax(dim=1)
        expected += float((own.gather(1, actions[:, None])[:, 0] - rewards).square().sum())
    loss = trainer.get_criterion()(model, data.collater([data[row] for row in range(6)]))[0]
    assert float(loss.detach()) == pytest.approx(expected, rel=1e-4)


def test_the_value_head_has_its_own_learning_rate(school):
    trainer = school.trainer("q", value_updates=0, value_learning_rate=7e-3)
    model, task = trainer.get_model(), trainer.task
    before = copy.deepcopy(model.state_dict())
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    trainer.optimizer.set_lr(1e-3)
    task.optimizer_step(trainer.optimizer, model, 0)
    # Adam's first step is the learning rate.
    for name, rate in {"value_head.2.bias": 7e-3, "decoder.layers.0.fc1.bias": 1e-3}.items():
        assert float((before[name] - model.state_dict()[name]).mean()) == pytest.approx(rate, rel=1e-2)


def test_the_target_network_is_copied_every_k_updates(school):
    trainer, copied_at = school.trainer("q", target_updates=3), []
    model, task = trainer.get_model(), trainer.task
    for update in range(7):
        model.decoder.layer_norm.bias.data[0] = update
        task.prepare_update([], update, model)
        copied_at.append(int(task.target_model.decoder.layer_norm.bias[0]))
    assert copied_at == [0, 0, 0, 3, 3, 3, 6]


def test_the_value_head_is_fitted_first_with_the_rest_frozen(school):
    trainer = school.trainer("q", value_updates=3)
    model, changed = trainer.get_model(), []
    trainer.task.prepare_epoch(1, model)
    batch = next(trainer.get_train_iterator(1, load_dataset=False).next_epoch_itr())
    trainer.lr_step(1)
    for _ in range(4):
        before = copy.deepcopy(dict(model.named_parameters()))
        trainer.train_step([batch])
        changed.append(
            {name.partition(".")[0] for name, now in model.named_parameters() if not now.equal(before[name])}
        )
    # The warm-up starts from a learning rate of 0.
    assert changed[1:] == [{"value_head"}] * 2 + [{"value_head", "encoder", "decoder"}]


def test_the_buffer_follows_the_shares_keeps_its_cap_and_drops_the_oldest(school, monkeypatch):
    shares = {"q_sample": 0.25, "q_greedy": 0.15, "teacher_sample": 0.1, "bsr": 0.2, "references": 0}
    replay = school.trainer("q", round_trajectories=4000, buffer_trajectories=5000, shares=shares).task.replay
    replay.stored = {kind: [kind] * len(file) for kind, file in replay.stored.items()}
    monkeypatch.setattr(replay, "_roll_out", lambda _, plan: [kind for _, kind, _ in plan])
    replay.collect(1, None)
    first = list(replay.buffer)
    found = {kind: count / 4000 for kind, count in Counter(kind for _, kind in first).items()}
    assert found == pytest.approx({kind: share for kind, share in replay.settings.shares if share}, abs=0.02)
    replay.collect(2, None)
    assert len(replay.buffer) == 5000
    assert list(replay.buffer)[:1000] == first[-1000:]


@pytest.mark.parametrize("kind", ["q_greedy", "q_sample"])
def test_rollouts_come_from_q_and_their_rewards_from_the_teachers(school, forward, reverse, kind):
    trainer = school.trainer("q", shares={name: int(name == kind) for name, _ in QLearning().shares})
    model, task = trainer.get_model(), trainer.task
    model.decoder.layers[1].fc2.weight.data.zero_()
    task.prepare_epoch(1, model)
    sources, steps, _ = zip(*task.dataset("train").items, strict=True)
    outputs = [each["token"][:-1].tolist() for each in steps]
    own = [each.tokens for each in greedy(task.network_of(model), sources)]
    assert own != [each.tokens for each in greedy(forward.network, sources)]
    assert (outputs == own) == (kind == "q_greedy")
    there, back = (
        StockModel(forward.folder).score(sources, outputs, 8),
        StockModel(reverse.folder).score(outputs, sources, 8),
    )
    assert [each["forward"].sum() for each in steps] == pytest.approx(there, abs=1e-3)
    assert [each["reverse"][-1] for each in steps] == pytest.approx(back, abs=1e-3)


def test_the_student_is_trained_at_the_tuned_gamma_and_has_the_teachers_form(school, forward, tmp_path):
    model = school.train("q", tmp_path / "q")
    rows, training = curves(model), read_description(model).training
    assert rows[0]["gamma"] == 0.1
    assert training["selected"]["gamma"] == GAMMA
    ours, teachers = read_weights(model), read_weights(forward.folder)
    assert ours.keys() == teachers.keys()
    assert not ours["decoder.layers.0.fc1.weight"].equal(teachers["decoder.layers.0.fc1.weight"])
    stock_parameters = sum(each.numel() for each in StockModel(model).models[0].parameters())
    assert training["parameters"] == stock_parameters == forward.description.training["parameters"]
    real_return = training["selected"]["real_return"]
    assert real_return == pytest.approx(training["selected"]["valid_reward"], abs=1e-3)
