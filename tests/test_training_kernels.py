"""Training's compiled kernels, and torch's way where they do not fit, against autograd in fp64."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from amortized_nmt.tokens import EOS, PAD
from amortized_nmt.training.attention import attend
from amortized_nmt.training.dropout import BitsDropout
from amortized_nmt.training.output_loss import _smoothed_gradient
from amortized_nmt.training.packing import Packing
from builds import NEEDS_KERNELS, normal

pytestmark = NEEDS_KERNELS
ROUNDING = {torch.float32: 1e-5, torch.bfloat16: 2**-8}
DTYPES = st.sampled_from(list(ROUNDING))


@pytest.fixture(scope="module", autouse=True)
def unwritten_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def using(kernels, module):
    return mock.patch(f"amortized_nmt.training.{module}.KERNELS", kernels)


def packing(lengths, heads, padded_left=False):
    tokens = torch.where(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], EOS, PAD)
    packed = Packing(tokens.flip(1) if padded_left else tokens, heads)
    return packed, len(packed.picked(tokens))


def exact_attention(joined, own_lengths, read_lengths, heads, causal):
    """One sentence at a time. Filler rows are 0."""
    width = sum(each.shape[1] for each in joined) // 3
    parts = [part for each in joined for part in each.split(width, dim=1)]
    sentences = (
        part[: sum(lengths)].unflatten(1, (heads, -1)).transpose(0, 1).split(lengths, dim=1)
        for part, lengths in zip(parts, (own_lengths, read_lengths, read_lengths), strict=True)
    )
    read = [
        functional.scaled_dot_product_attention(*each, is_causal=causal)
        for each in zip(*sentences, strict=True)
    ]
    rows = torch.cat(read, dim=1).transpose(0, 1).flatten(1)
    return functional.pad(rows, (0, 0, 0, len(joined[0]) - len(rows)))


@given(
    st.lists(st.tuples(st.integers(1, 50), st.integers(1, 50)), min_size=1, max_size=4),
    st.sampled_from([(1, 16), (3, 32), (2, 24), (2, 128), (2, 5)]),
    st.sampled_from(["encoder", "decoder", "across"]),
    DTYPES,
)
def test_attention_and_its_gradient(kernels, lengths, form, place, dtype):
    (heads, size), causal = form, place == "decoder"
    own_lengths, read_lengths = map(list, zip(*lengths, strict=True))
    own, rows = packing(own_lengths, heads, padded_left=place == "encoder")
    if place == "across":
        read, read_rows = packing(read_lengths, heads, padded_left=True)
        shapes = [(rows, heads * size), (read_rows, 2 * heads * size)]
    else:
        read, read_lengths, shapes = own, own_lengths, [(rows, 3 * heads * size)]
    joined = [normal(*shape).to(dtype).requires_grad_() for shape in shapes]
    wide, gradient = [each.double() for each in joined], normal(heads * size, rows).T.to(dtype)
    exact = exact_attention(wide, own_lengths, read_lengths, heads, causal)
    expected = exact, *torch.autograd.grad(exact, wide, gradient.double())
    for build in (kernels, None):
        with using(build, "compiled_attention"):
            out = attend(joined, own, read, causal)
            found = out, *torch.autograd.grad(out, joined, gradient.to(out.dtype))
        assert ("Compiled" in out.grad_fn.name()) == (build is not None and size % build.lanes == 0)
        found = tuple(each.double() for each in found)
        torch.testing.assert_close(found, expected, rtol=ROUNDING[dtype], atol=2e-5)


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize("column", [3, 16 + 3, 32 + 3], ids=["query", "key", "value"])
def test_a_nan_in_attention_reaches_its_own_sentence_alone(kernels, column, dtype):
    own, rows = packing([5, 20, 7], heads=1)
    joined = normal(rows, 48).to(dtype)
    joined[6, column] = torch.nan
    with using(kernels, "compiled_attention"):
        spoilt = attend([joined], own, own).isnan().any(dim=1)
    assert spoilt[6] and not spoilt[:5].any() and not spoilt[25:].any()


@given(
    st.integers(0, 9), st.sampled_from([16, 21, 96]), st.sampled_from([0, 0.1, 0.9]), st.booleans(), DTYPES
)
def test_dropout_has_one_mask_for_every_build_and_for_its_gradient(kernels, rows, width, share, sums, dtype):
    states, gradient = normal(width, rows).T.to(dtype).requires_grad_(), normal(rows, width, 2)[..., 0]
    onto = normal(width, rows, 1)[..., 0].T.requires_grad_() if sums else None
    gradient = gradient if sums else gradient.to(dtype)
    with using(None, "dropout"):
        torch.manual_seed(rows)
        mask = BitsDropout(share)(torch.ones(rows, width)).double()
    torch.testing.assert_close(mask, (mask > 0).double() / (1 - share), rtol=1e-4, atol=0)
    expected = [states * mask + (onto if sums else 0), gradient * mask, *[gradient.double()] * sums]
    for build in (kernels, None):
        with using(build, "dropout"):
            torch.manual_seed(rows)
            out = BitsDropout(share)(states, onto=onto)
            found = out, *torch.autograd.grad(out, [states, *[onto] * sums], gradient)
        assert out.dtype == gradient.dtype
        for ours, exact in zip(found, expected, strict=True):
            torch.testing.assert_close(ours.double(), exact, rtol=ROUNDING[ours.dtype], atol=2e-6)


def test_a_nan_of_any_bits_survives_rounding_to_bf16(kernels):
    states = torch.ones(32, dtype=torch.bfloat16, requires_grad=True)
    gradient = torch.tensor([-1, 2**31 - 1] * 16, dtype=torch.int32).view(torch.float32)
    with using(kernels, "dropout"):
        BitsDropout(0.3)(states, onto=torch.zeros(32)).backward(gradient)
    assert states.grad.isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_second_derivative_through_dropout_is_refused(dtype):
    states = torch.ones(32, dtype=dtype, requires_grad=True)
    (first,) = torch.autograd.grad(BitsDropout(0.3)(states).square().sum(), states, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        first.sum().backward()


@pytest.mark.parametrize("words", [5, 64, 333])
@pytest.mark.parametrize(("dtype", "rounding"), ROUNDING.items())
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
