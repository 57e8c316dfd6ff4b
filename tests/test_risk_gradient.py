"""MRT's estimator against the exact gradient, on a model small enough to list every way of decoding.

The listing is written afresh here, on stock fairseq's modules.
"""

import math
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from fairseq.models.nat.cmlm_transformer import _skeptical_unmasking

from amortized_nmt.nat.hypotheses import choose, roll_out
from amortized_nmt.nat.minimum_risk import RunningMean, risk_estimate
from amortized_nmt.settings.nat import MinimumRisk
from amortized_nmt.tokens import BOS, EOS, MASK, PAD
from amortized_nmt.training.heads import add_head
from stock_fairseq import StockModel
from toy import WORDS

SOURCE = torch.tensor([[40, 50, 60, EOS]])
CAP, PASSES = 3, 2
SAMPLERS = [
    {"select": "multinomial"},
    {"select": "temperature", "temperature": 0.6},
    {"select": "top_k", "top_k": 2},
    {"select": "nucleus", "top_p": 0.7},
]


def risk_of(output):
    return math.sin(sum(token * place for place, token in enumerate(output, 2))) + len(output)


@pytest.fixture
def model(nat):
    """It can write three words."""
    model = StockModel(nat.folder).models[0]
    torch.manual_seed(1)
    model.decoder.output_projection = torch.nn.Linear(32, max(WORDS) + 1, bias=False)
    torch.nn.init.normal_(model.decoder.embed_length.weight, std=0.1)
    return model


def options(logits, legal, settings):
    """(choice, its probability, the middle of its stretch of the unit interval)"""
    weights = (logits[legal] / (settings.temperature if settings.select == "temperature" else 1)).softmax(0)
    ranked = weights.argsort(descending=True).tolist()
    count = settings.top_k if settings.select == "top_k" else len(legal)
    if settings.select == "nucleus":
        count = next(n for n in range(1, len(legal) + 1) if weights[ranked[:n]].sum() >= settings.top_p)
    kept = sorted(ranked[:count])
    shares = weights[kept] / weights[kept].sum()
    middles = (shares.cumsum(0) - shares / 2).tolist()
    return [(legal[place], share, middle) for place, share, middle in zip(kept, shares, middles, strict=True)]


def every_decoding(model, settings):
    """(output, probability, the draws that lead to it)"""
    encoded = model.encoder(SOURCE, src_lengths=None)

    def go_on(canvas, scores, probability, draws, done):
        logits = model.decoder(normalize=False, prev_output_tokens=canvas[None], encoder_out=encoded)[0]
        places = (canvas == MASK).nonzero()[:, 0].tolist()
        for choices in product(*(options(logits[place], WORDS, settings) for place in places)):
            filled, sure, chance, used = canvas.clone(), scores.clone(), probability, draws.clone()
            for place, (token, share, middle) in zip(places, choices, strict=True):
                filled[place], sure[place] = token, logits[place].detach().log_softmax(0)[token]
                chance, used[done, place] = chance * share, middle
            if done + 1 == PASSES:
                yield filled[1:-1].tolist(), chance, used
            else:
                again = _skeptical_unmasking(sure[None], filled[None] != PAD, 1 - (done + 1) / PASSES)[0]
                yield from go_on(filled.masked_fill(again, MASK), sure, chance, used, done + 1)

    lengths = model.decoder.forward_length(normalize=False, encoder_out=encoded)[0]
    for size, share, middle in options(lengths, list(range(3, CAP + 3)), settings):
        draws = torch.ones(PASSES, CAP + 2)
        draws[0, 0] = middle
        yield from go_on(torch.tensor([BOS, *[MASK] * (size - 2), EOS]), torch.zeros(size), share, draws, 0)


def gradient(value, model):
    weights = [weight for name, weight in model.named_parameters() if "critic" not in name]
    parts = torch.autograd.grad(value, weights, allow_unused=True, materialize_grads=True, retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


def estimate(model, draws, settings):
    task = SimpleNamespace(
        settings=settings,
        risk=lambda sources, outputs, references: list(map(risk_of, outputs)),
        risk_seconds=0,
        running_mean=RunningMean(5, 2),
    )
    return risk_estimate(model, SOURCE, SOURCE, torch.tensor([CAP]), draws[None], task)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda each: each["select"])
def test_a_hypothesis_has_the_probability_of_all_its_choices(model, sampler):
    settings = MinimumRisk(**sampler)
    outputs, chances, draws = zip(*every_decoding(model, settings), strict=True)
    assert sum(chances).item() == pytest.approx(1, abs=1e-5)
    assert len(set(map(tuple, outputs))) < len(outputs)  # tokens that were masked again tell some apart
    found = roll_out(
        model, model.encoder(SOURCE, None), torch.tensor([CAP]), torch.stack(draws)[None], settings
    )
    assert found.outputs == list(outputs)
    assert found.log_probabilities[0].exp().tolist() == pytest.approx(
        [each.item() for each in chances], rel=1e-3
    )


@pytest.mark.parametrize(
    "changes",
    [
        *({**sampler, "baseline": "none"} for sampler in SAMPLERS),
        {"baseline": "running_mean"},
        {"baseline": "critic"},
        {"baseline": "others", "hypotheses": 2, "select": "top_k", "top_k": 2},
        {"baseline": "none", "hypotheses": 2, "select": "top_k", "top_k": 2, "risk_scale": 0.5},
    ],
    ids=str,
)
def test_the_estimators_mean_is_the_exact_gradient_of_the_expected_risk(model, changes):
    settings = MinimumRisk(**{"hypotheses": 1} | changes)
    add_head(model, "risk_critic", 33, 8)
    torch.nn.init.normal_(model.risk_critic[-1].weight)
    decodings = list(every_decoding(model, settings))
    exact = gradient(
        sum(chance * settings.risk_scale * risk_of(output) for output, chance, _ in decodings), model
    )
    mean = 0
    for drawn in product(decodings, repeat=settings.hypotheses):
        sums = estimate(model, torch.stack([each[2] for each in drawn]), settings)
        mean += math.prod(each[1].item() for each in drawn) * (sums["mrt"] + sums["critic"])
    assert exact.norm() > 0.01
    assert (gradient(mean, model) - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("sampler", [{"select": "top_k", "top_k": 2}, {"select": "nucleus", "top_p": 0.3}])
def test_ties_do_not_widen_the_choice(sampler):
    _, logs = choose(
        torch.zeros(1, 5), torch.ones(5, dtype=torch.bool), torch.ones(1), MinimumRisk(**sampler)
    )
    assert logs.exp().item() == pytest.approx(0.5)


def test_each_baseline_is_what_its_name_says(model):
    decodings = list(every_decoding(model, MinimumRisk()))[::30][:3]
    draws = torch.stack([each[2] for each in decodings])
    risks = torch.tensor([risk_of(each[0]) for each in decodings])
    logs = torch.stack([each[1] for each in decodings]).log()
    add_head(model, "risk_critic", 33, 8)
    model.risk_critic[-1].bias.data[:] = 0.25
    others = torch.stack([risks[[1, 2]].mean(), risks[[0, 2]].mean(), risks[[0, 1]].mean()])
    for name, baseline in {"none": 0, "running_mean": 2.5, "critic": 2.75, "others": others}.items():
        sums = estimate(model, draws, MinimumRisk(baseline=name, hypotheses=3))
        assert sums["mrt"].item() == pytest.approx(((risks - baseline) * logs).mean().item(), abs=1e-4)
        assert sums["risk"].item() == pytest.approx(risks.mean().item())
    sums = estimate(model, draws, MinimumRisk(baseline="critic", hypotheses=3))
    assert torch.autograd.grad(sums["mrt"], model.risk_critic[-1].bias, allow_unused=True) == (None,)
    (slope,) = torch.autograd.grad(sums["critic"], model.risk_critic[-1].bias)
    assert slope.item() == pytest.approx(2 * (2.75 - risks.mean().item()), abs=1e-4)
