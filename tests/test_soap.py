import copy

import pytest
import torch

import amortized_nmt.training.compat  # noqa: F401

# isort: split
from fairseq.optim.adam import Adam

from amortized_nmt.training import soap
from amortized_nmt.training.soap import Soap

SETTINGS = {"lr": 0.02, "betas": (0.9, 0.98), "eps": 1e-8, "weight_decay": 0.01}
SHAPES = [(6, 4), (6, 4), (4, 6), (6,)]


def random_tensors(seed, shapes=SHAPES):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def train(optimiser, steps):
    weights = optimiser.param_groups[0]["params"]
    for step in steps:
        for weight, gradient in zip(weights, random_tensors(1 + step), strict=True):
            weight.grad = gradient
        optimiser.step()
    return weights


def resumed(optimiser):
    other = Soap([each.clone() for each in optimiser.param_groups[0]["params"]], **SETTINGS)
    other.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    return other


def test_its_first_steps_are_fairseqs_adams_and_its_later_ones_are_not():
    ours, stock = (kind(random_tensors(0), **SETTINGS) for kind in (Soap, Adam))
    torch.testing.assert_close(train(ours, range(15)), train(stock, range(15)))
    differences = [
        (a - b).norm() for a, b in zip(*(train(each, range(15, 20)) for each in (ours, stock)), strict=True)
    ]
    assert [each > 1e-3 for each in differences] == [True, True, True, False]


@pytest.mark.parametrize(("first", "stop"), [(Soap, 10), (Soap, 20), (Adam, 10)])
def test_it_resumes_from_its_own_state_and_from_adams(first, stop):
    broken = first(random_tensors(0), **SETTINGS)
    train(broken, range(stop))
    last = 40 if first is Soap else 15  # Adam kept no covariances
    whole = train(Soap(random_tensors(0), **SETTINGS), range(last))
    torch.testing.assert_close(train(resumed(broken), range(stop, last)), whole)


@pytest.mark.parametrize("largest_side", [2048, 8])
def test_it_beats_adam_where_the_sensitive_directions_are_not_the_axes(monkeypatch, largest_side):
    monkeypatch.setattr(soap, "_LARGEST_SIDE", largest_side)
    turn, wanted = random_tensors(0, [(8, 8), (12, 8)])
    mixing = torch.linalg.qr(turn).Q * torch.logspace(0, -2, 8)

    def error(kind):
        weight = torch.zeros_like(wanted)
        optimiser = kind([weight], **SETTINGS | {"weight_decay": 0})
        for step in range(400):
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 400)
            inputs = random_tensors(1 + step, [(16, 8)])[0] @ mixing.T
            weight.grad = (weight - wanted) @ inputs.T @ inputs
            optimiser.step()
        return (weight - wanted).norm()

    assert error(Soap) < error(Adam) / 3


def test_a_matrix_without_a_gradient_stays_where_it_is():
    (weight,) = random_tensors(0, [(6, 4)])
    optimiser, weight.grad = Soap([weight], **SETTINGS | {"weight_decay": 0}), torch.zeros(6, 4)
    for _ in range(20):
        optimiser.step()
    assert torch.equal(weight, random_tensors(0, [(6, 4)])[0])


def test_a_rotated_step_is_as_long_as_adams_and_favours_the_quiet_directions():
    left, right = (torch.linalg.qr(each).Q for each in random_tensors(0, [(2, 2), (2, 2)]))
    weight = torch.zeros(2, 2)
    optimiser = Soap([weight], **SETTINGS | {"weight_decay": 0, "eps": 1e-4})
    weight.grad = left @ torch.diag(torch.tensor([1, 0.25])) @ right
    for _ in range(511):  # to just before a refresh, when the second moments have settled from the last
        weight.zero_()
        optimiser.step()
    step = -left.T @ weight @ right.T / SETTINGS["lr"]
    # Each moves by its gradient over the square of that to the power 0.8. Adam would move both by 1.
    assert step[1, 1] / step[0, 0] == pytest.approx(0.25 ** (1 - 2 * 0.8), rel=0.01)
    assert step.norm() == pytest.approx(2**0.5, rel=0.01)
