"""The compiled kernels against torch in fp64, for each instruction set that this processor has."""

import math
import os
import platform
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from amortized_nmt.search.kernels import load_kernels, usable_instructions
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import forbid_illegal
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.training.output_loss import _smoothed_gradient
from tiny import ROOT

USABLE = usable_instructions()
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not USABLE, reason="no kernels are built here"
)


@pytest.fixture(scope="module", params=[(name, threads) for name in USABLE for threads in (1, 3)], ids=str)
def kernels(request):
    name, threads = request.param
    loaded = load_kernels(name)
    assert loaded, "run `make setup`"
    torch.set_num_threads(threads)
    yield loaded
    torch.set_num_threads(1)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape) + len(shape)))


def assert_close(ours, exact):
    torch.testing.assert_close(ours.double(), exact, atol=3e-5, rtol=1e-5)


@given(st.integers(0, 110), st.integers(1, 70), st.sampled_from([64, 192]))
def test_products(kernels, rows, inputs, outputs):
    states, weight, bias = normal(rows, 2, inputs).transpose(0, 1), normal(outputs, inputs), normal(outputs)
    packed, exact = (
        kernels.pack(weight, bias),
        functional.linear(states.double(), weight.double(), bias.double()),
    )
    assert_close(kernels.linear(states, packed), exact)
    assert_close(kernels.linear(states, packed, relu=True), exact.relu())
    assert_close(kernels.linear(states, packed, onto=torch.ones(2, rows, outputs)), exact + 1)


@given(st.integers(0, 110), st.integers(5, 128), st.sampled_from([0.1, 1, 4]))
def test_the_output_layer(kernels, rows, vocabulary, scale):
    states, weight = scale * normal(rows, 20), normal(128, 20)
    bias = torch.where(torch.arange(128) < vocabulary, 0, -math.inf)
    packed, exact = (
        kernels.pack(weight, bias),
        (states.double() @ weight.double().T + bias).log_softmax(dim=1),
    )
    whole, tokens = kernels.log_probabilities(states, packed), torch.arange(rows) * 7 % vocabulary
    assert_close(whole, exact)
    assert torch.equal(kernels.log_probabilities(states, packed, tokens), whole[torch.arange(rows), tokens])


@given(st.integers(0, 20), st.sampled_from([16, 48, 512]))
def test_layer_norm(kernels, rows, width):
    states, (scale, shift) = 5 + normal(rows, width), normal(2, width)
    exact = functional.layer_norm(states.double(), [width], scale.double(), shift.double())
    assert_close(kernels.layer_norm(states, scale, shift), exact)


@given(
    st.integers(1, 40), st.integers(1, 70), st.sampled_from([16, 48]), st.sampled_from([1, 3]), st.booleans()
)
def test_attention_reads_only_the_keys_that_it_sees(kernels, rows, keys, head_size, heads, shares_a_mask):
    width = head_size * heads
    queries, keys_values = normal(3, rows, 3 * width)[..., :width], normal(3, keys + 2, 2 * width)[:, :keys]
    visible = normal(3, 1, 1 if shares_a_mask else rows, keys) > 0
    visible[..., keys // 2] = True
    by_head = (
        each.double().unflatten(2, (heads, -1)).transpose(1, 2)
        for each in (queries, *keys_values.chunk(2, 2))
    )
    exact = functional.scaled_dot_product_attention(*by_head, visible).transpose(1, 2).flatten(2)
    keys_values[~visible.any(dim=2)[:, 0]] = math.nan
    assert_close(kernels.attend(queries, keys_values, visible, heads), exact)
    owners = torch.tensor([2, 0])
    assert_close(kernels.attend(queries[owners], keys_values, visible[owners], heads, owners), exact[owners])


@given(st.integers(1, 9), st.integers(1, 40), st.sampled_from([16, 48]))
def test_attention_along_paths(kernels, rows, length, head_size):
    width, paths = 3 * head_size, (normal(rows, length).abs() * 50).int() % 5
    queries, steps = normal(rows, width), normal(length, 5, 3 * width)[..., width:]
    own = steps[torch.arange(length), paths]
    expected = kernels.attend(queries[:, None], own, torch.ones(length, dtype=torch.bool), 3)[:, 0]
    assert torch.equal(kernels.attend_along(queries, list(steps), paths, 3), expected)


@given(st.integers(1, 150), st.sampled_from([64, 192]), st.booleans())
def test_a_fused_sublayer_is_its_steps_in_turn(kernels, rows, inner, int8):
    states, (scale, shift) = normal(rows, 64), normal(2, 64)
    enter, leave = (
        kernels.pack(normal(*shape), normal(shape[0]), int8) for shape in [(inner, 64), (64, inner)]
    )
    hidden = kernels.linear(kernels.layer_norm(states, scale, shift), enter, relu=True)
    expected = kernels.linear(hidden, leave, onto=states.clone())
    assert torch.equal(kernels.feed_forward(states, enter._replace(norm=(scale, shift)), leave), expected)


@given(st.integers(1, 110), st.sampled_from([16, 48, 1024]))
def test_int8_is_the_exact_product_of_the_rounded_numbers(kernels, rows, inputs):
    # Whole numbers that span each range round to themselves. The extremes try the 16 bits.
    states, weight = (
        (normal(rows, inputs) * 30).round().clamp(-63, 64),
        (normal(128, inputs) * 60).round().clamp(-127, 127),
    )
    states[:, :4], weight[:, :4], states[:, 4] = 64, 127, -63
    states[0], bias = 5, normal(128)
    exact = functional.linear(states.double() / 4, weight.double() / 8, bias.double())
    ours = kernels.linear(states / 4, kernels.pack(weight / 8, bias, int8=True))
    torch.testing.assert_close(ours.double(), exact, atol=0.02, rtol=1e-6)
    assert (
        kernels.linear(states.where(states != 5, math.nan), kernels.pack(weight, bias, int8=True))[0]
        .isnan()
        .all()
    )


@given(st.integers(1, 7), st.sampled_from([1, 5, 50]), st.sampled_from([1, 10, 100]), st.booleans())
def test_the_best_extensions_are_those_of_sorting_all_legal_ones(kernels, sentences, beams, count, int8):
    layer = kernels.pack(normal(64, 16), torch.where(torch.arange(64) < 40, 0, -math.inf), int8)
    states, so_far, is_blank = (
        normal(sentences, beams, 16),
        -normal(sentences, beams).abs(),
        torch.arange(64) % 3 == 0,
    )
    has_text, room = normal(sentences, beams, 1)[..., 0] > 0, torch.arange(sentences) % 3
    so_far[:, 3:4] = -math.inf
    scores, places = kernels.best_extensions(states, layer, so_far, has_text, room, is_blank, count)
    options = kernels.log_probabilities(states.flatten(0, 1), layer).view(sentences, beams, 64)
    totals = (forbid_illegal(options, has_text, room[:, None], is_blank) + so_far[..., None]).flatten(1)
    expected, where = functional.pad(totals, (0, count), value=-math.inf).sort(
        dim=1, descending=True, stable=True
    )
    assert torch.equal(scores, expected[:, :count])
    assert torch.equal(places[scores > -math.inf], where[:, :count][scores > -math.inf])


def test_a_nan_is_passed_on(kernels):
    weight = normal(64, 8)
    weight[3, 0] = math.nan
    packed = kernels.pack(weight, torch.zeros(64))
    assert kernels.linear(normal(2, 8), packed, relu=True)[:, 3].isnan().all()
    assert kernels.log_probabilities(normal(2, 8), packed).isnan().all()


def test_bsr_is_the_same_with_torch_alone(kernels, forward, reverse, sources):
    def lists(chosen):
        networks = (
            Network(
                read_weights(each.folder), 2, each is forward, each.description.blank_tokens, kernels=chosen
            )
            for each in (forward, reverse)
        )
        return [candidate for found in nbest_lists(*networks, sources[:8], 10) for candidate in found]

    for ours, plain in zip(lists(kernels), lists(None), strict=True):
        assert ours.tokens == plain.tokens
        assert ours[1:3] == pytest.approx(plain[1:3], abs=1e-3)


def test_the_engines_tests_and_benchmark_need_torch_alone():
    code = (
        "import sys, torch, unittest.mock; before = set(sys.modules); import engine_speed, test_shortcuts; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    path = os.pathsep.join(str(ROOT / name) for name in ("workflow_scripts", "benchmarks", "tests/engine"))
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    ours = {"amortized_nmt", "engine_speed", "test_shortcuts", "operations", "random_models", "timing"}
    assert set(done.stdout.split()) - {"torch"} == ours, done.stderr


@pytest.mark.parametrize("words", [5, 64, 333])
@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-8)])
def test_the_smoothed_loss_has_autograds_gradient(kernels, words, dtype, rounding):
    logits, targets = (5 * normal(7, words)).to(dtype), torch.arange(7) * 47 % words
    exact = logits.double().requires_grad_()
    # torch spreads its smoothing over the target too.
    functional.cross_entropy(exact, targets, reduction="sum", label_smoothing=0.1).backward()
    terms = torch.stack([exact.logsumexp(dim=1), exact[range(7), targets], exact.sum(dim=1)], dim=1)
    for gradient in (kernels.smoothed_gradient, _smoothed_gradient):
        found = gradient(own := logits.clone(), targets, 0.1 / words, 0.9)
        assert torch.allclose(found.double(), terms, atol=1e-4)
        assert torch.allclose(own.double(), exact.grad, rtol=rounding, atol=1e-6)
