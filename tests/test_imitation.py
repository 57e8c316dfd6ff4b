import pytest
import torch
from torch.nn import functional

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.search.batching import pad
from amortized_nmt.search.scoring import shifted
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.search.sublayers import Projection, Sublayer
from amortized_nmt.students.imitation import forward_energy, reverse_energy
from runs import curves
from school import GAMMA
from stock_fairseq import StockModel

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def pairs(corpus, forward, sources):
    targets = forward.encode_translations(read_lines(corpus.texts["test"][1]), "test")
    assert len({len(each) for each in sources[:8]}) > 3 < len({len(each) for each in targets[:8]})
    return sources[:8], targets[:8]


@pytest.fixture
def trainer(school):
    return school.trainer("il")


def batch_of(sources, targets, own_prefixes=False):
    lengths = torch.tensor([len(source) + 1 for source in sources])
    inputs = {"src_tokens": pad(sources, CPU), "src_lengths": lengths}
    return {"net_input": inputs, "target": pad(targets, CPU), "own_prefixes": own_prefixes}


def loss_and_gradient(trainer, batches):
    model = trainer.get_model()
    loss = sum(trainer.get_criterion()(model, batch)[0] for batch in batches)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return float(loss.detach()), torch.cat([each.flatten() for each in gradients])


class Certain:
    """A student whose every distribution is one-hot, on the next token of these targets."""

    def __init__(self, targets, size):
        self.logits = 1e4 * functional.one_hot(pad(targets, CPU), size)

    def __call__(self, *inputs, features_only):
        return self.logits, None

    def output_layer(self, features):
        return features


def test_with_one_hot_distributions_the_loss_is_minus_the_reward(trainer, forward, reverse, pairs):
    sources, targets = pairs
    student = Certain(targets, len(forward.vocabulary))
    loss, _, logged = trainer.get_criterion()(student, batch_of(sources, targets))
    there = sum(StockModel(forward.folder).score(sources, targets, 1))
    back = sum(StockModel(reverse.folder).score(targets, sources, 1))
    assert [logged["forward_energy"], logged["reverse_energy"]] == pytest.approx([-there, -back], abs=1e-3)
    assert float(loss) == pytest.approx(-(there + GAMMA * back), abs=1e-3)


def test_soft_energies_and_their_gradients_are_those_of_fairseqs_modules(forward, reverse, pairs):
    source, length = pad(pairs[0][:1], CPU), 7
    torch.manual_seed(0)
    soft = (4 * torch.randn(length, len(forward.vocabulary))).softmax(dim=1).requires_grad_()
    places, real = torch.full((1, length), 9), torch.ones(1, length, dtype=torch.bool)
    there, back = (StockModel(model.folder).models[0] for model in (forward, reverse))

    encoded = there.encoder(source)
    with there.decoder.embed_tokens.register_forward_hook(
        lambda table, _, looked_up: torch.cat([looked_up[0, :1], soft[:-1] @ table.weight])[None]
    ):
        logits = there.decoder(shifted(places), encoded)[0][0]
    expected_forward = -(soft * logits.log_softmax(dim=1)).sum()
    encoded = back.encoder(places, token_embeddings=(soft @ back.encoder.embed_tokens.weight)[None])
    logits = back.decoder(shifted(source), encoded)[0][0]
    expected_reverse = functional.cross_entropy(logits, source[0], reduction="sum")

    for ours, theirs in [
        (forward_energy(forward.network, source, soft, real), expected_forward),
        (reverse_energy(reverse.network, source, soft, real), expected_reverse),
    ]:
        assert float(ours.detach()) == pytest.approx(float(theirs.detach()), abs=1e-3)
        torch.testing.assert_close(
            *(torch.autograd.grad(each, soft) for each in (ours, theirs)), atol=1e-3, rtol=1e-3
        )


def test_padding_changes_nothing(trainer, pairs):
    together = loss_and_gradient(trainer, [batch_of(*pairs)])
    alone = loss_and_gradient(
        trainer, [batch_of([source], [target]) for source, target in zip(*pairs, strict=True)]
    )
    assert together[0] == pytest.approx(alone[0], abs=1e-3)
    assert (together[1] - alone[1]).norm() < 1e-4 * alone[1].norm()


def test_the_reverse_term_alone_trains_the_student_and_the_teachers_stay_frozen(trainer, pairs, monkeypatch):
    monkeypatch.setattr("amortized_nmt.students.imitation.forward_energy", lambda *_: torch.zeros(()))
    model = trainer.get_model()
    trainer.get_criterion()(model, batch_of(*pairs))[0].backward()
    assert model.encoder.layers[0].fc1.weight.grad.norm() > 1e-2
    assert model.decoder.layers[0].fc1.weight.grad.norm() > 1e-2

    def tensors(value):
        if isinstance(value, Projection | Sublayer):
            return tensors(list(vars(value).values()))
        if isinstance(value, list | tuple):
            return [tensor for item in value for tensor in tensors(item)]
        return [value] if torch.is_tensor(value) else []

    weights = tensors(
        [list(vars(each.network).values()) for each in (trainer.task.forward, trainer.task.reverse)]
    )
    students = {weight.data_ptr() for weight in model.parameters()}
    assert len(weights) > 100
    assert not any(weight.requires_grad for weight in weights)
    assert not any(weight.data_ptr() in students for weight in weights)


def test_own_prefixes_are_the_students_greedy_outputs_as_it_is_now(trainer, forward, pairs):
    sources, targets = pairs
    trainer.get_model().decoder.layers[1].fc2.weight.data.zero_()
    network = trainer.task.network_of(trainer.get_model())
    own, teachers = ([each.tokens for each in greedy(which, sources)] for which in (network, forward.network))
    assert targets != own != teachers
    expected = loss_and_gradient(trainer, [batch_of(sources, own)])
    found = loss_and_gradient(trainer, [batch_of(sources, targets, own_prefixes=True)])
    assert found[0] == expected[0]
    assert torch.equal(found[1], expected[1])


@pytest.mark.parametrize("p", [0, 0.1, 1])
def test_a_share_p_of_minibatches_has_own_prefixes(school, p):
    task, updates = school.trainer("il", p=p).task, [[{}, {}] for _ in range(2000)]
    for number, batches in enumerate(updates):
        task.prepare_update(batches, number, None)
    share = sum(batch["own_prefixes"] for batches in updates for batch in batches) / 4000
    assert share == pytest.approx(p, abs=0.015 if 0 < p < 1 else 0)


def test_training_lowers_the_energy(school, tmp_path):
    rows = curves(school.train("il", tmp_path / "il", p=1, training={"max_updates": 18}))
    assert rows[-1]["train_loss"] < 0.95 * rows[0]["train_loss"]
    for row in rows:
        assert row["train_loss"] == pytest.approx(
            row["forward_energy"] + GAMMA * row["reverse_energy"], abs=1e-4
        )
