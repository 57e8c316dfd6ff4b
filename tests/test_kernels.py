"""The compiled kernels against torch in fp64, for each instruction set that this processor has."""

import math
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from amortized_nmt.search.folding import by_head, fold
from amortized_nmt.search.kernels import FEW, Keys, PackedSublayer, load_kernels
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import forbid_illegal
from amortized_nmt.search.pruning import _upper_bounds
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.sublayers import Norm, Projection, Sublayer
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.tokens import EOS
from builds import NEEDS_KERNELS, USABLE, normal
from tiny import ROOT

pytestmark = NEEDS_KERNELS


def assert_close(ours, exact):
    torch.testing.assert_close(ours.double(), exact, atol=3e-5, rtol=1e-5)


@given(st.integers(0, 110), st.integers(1, 70), st.sampled_from([5, 64, 100, 192]))
def test_products(kernels, rows, inputs, outputs):
    states, weight, bias = normal(rows, 2, inputs).transpose(0, 1), normal(outputs, inputs), normal(outputs)
    packed, exact = (
        kernels.pack(weight, bias),
        functional.linear(states.double(), weight.double(), bias.double()),
    )
    assert_close(kernels.linear(states, packed), exact)
    assert_close(kernels.linear(states, packed, relu=True), exact.relu())
    assert_close(kernels.linear(states, packed, onto=torch.ones(2, rows, outputs)), exact + 1)


def packed_as(kernels, paired, *arguments, **options):
    with mock.patch.object(kernels, "pairs_inputs", paired):
        return kernels.pack(*arguments, **options)


@given(st.integers(0, 110), st.sampled_from([64, 80, 512]), st.sampled_from([5, 64, 100, 192]))
def test_paired_products(kernels, rows, inputs, outputs):
    states, weight, bias = normal(rows, inputs), normal(outputs, inputs) / inputs**0.5, normal(outputs)
    packed, plain = (packed_as(kernels, paired, weight, bias) for paired in (True, False))
    exact, whole = states.double() @ weight.double().T + bias, kernels.linear(states, packed)
    assert_close(whole, exact)
    assert_close(kernels.linear(states, packed, relu=True), exact.relu())
    assert_close(kernels.linear(states, packed, onto=torch.ones(rows, outputs)), exact + 1)
    assert torch.equal(packed.weight(), weight)
    assert torch.equal(kernels.linear(states[rows // 3 :], packed), whole[rows // 3 :])
    assert torch.equal(kernels.linear(states, plain), whole) == (rows == 0)


UNEVEN = {
    "even": lambda rows: rows,
    "rows of very different sizes": lambda rows: rows * torch.logspace(-9, 9, len(rows))[:, None],
    "one large input": lambda rows: rows.index_fill(1, torch.tensor([7]), 300),
    "far from 0": lambda rows: rows + 1,
}


@pytest.mark.parametrize("of_weights", UNEVEN)
@pytest.mark.parametrize("of_states", UNEVEN)
def test_paired_products_round_about_as_plain_ones_do(kernels, of_states, of_weights):
    states, weight = UNEVEN[of_states](normal(50, 512)), UNEVEN[of_weights](normal(128, 512)) / 1000
    exact, sizes = states.double() @ weight.double().T, states.norm(dim=1)[:, None] * weight.norm(dim=1)
    for paired in (False, True):
        found = kernels.linear(states, packed_as(kernels, paired, weight, torch.zeros(128)))
        assert ((found - exact) / sizes).square().mean().sqrt() < 5 * torch.finfo().eps


def test_a_paired_product_of_zeros_is_the_bias_and_a_nan_stays_in_its_row(kernels):
    states, weight, bias = normal(14, 64), normal(64, 64), normal(64)
    states[0], weight[3], states[5, 9], states[6, 2] = 0, 0, math.nan, math.inf
    found = kernels.linear(states, packed_as(kernels, True, weight, bias))
    assert torch.equal(found[0], bias) and (found[:5, 3] == bias[3]).all()
    assert found.isfinite().sum(dim=1).tolist() == [64] * 5 + [0, 0] + [64] * 7


@given(st.integers(1, 110), st.sampled_from([48, 64, 512]), st.sampled_from([0, 1, 2.5, 9]), st.booleans())
def test_skipping_a_relus_zeros_changes_no_bit(kernels, rows, inputs, threshold, int8):
    states, weight, bias = (normal(rows, inputs) - threshold).relu(), normal(300, inputs), normal(300)

    def products(**options):
        layer = packed_as(kernels, False, weight, bias, int8, **options)
        ways = {}, {"relu": True}, {"onto": normal(rows, 300)}
        return torch.stack([kernels.linear(states, layer, **way) for way in ways])

    before, dense = kernels.skipped_weights, products()
    assert kernels.skipped_weights == before
    assert torch.equal(products(follows_relu=True), dense)
    skipped = (kernels.skipped_weights - before) / 3
    # AMX is faster with the zeros than without.
    skips = threshold > 2 and inputs != 48 and not (int8 and rows > 4 and kernels.instructions == "AMX")
    assert skips <= skipped <= 300 * (states < 0.03 * states.max() + 1e-9).sum()


@given(st.sampled_from([20, 48, 61]), st.sampled_from([528, 1024]), st.sampled_from([0.3, 0.8]))
def test_a_wide_layer_skips_zeros_in_stretches_with_the_same_bits(kernels, rows, inputs, threshold):
    """At the lower threshold, there are too few zeros for any other sparse product."""
    states, weight, bias = (normal(rows, inputs) - threshold).relu(), normal(300, inputs), normal(300)
    states[0], states[1] = 0, 1
    dense, sparse = (packed_as(kernels, False, weight, bias, follows_relu=each) for each in (False, True))
    before, residual = kernels.skipped_weights, normal(rows, 300)
    assert torch.equal(*(kernels.linear(states, each, relu=True) for each in (dense, sparse)))
    assert torch.equal(*(kernels.linear(states, each, onto=residual.clone()) for each in (dense, sparse)))
    assert kernels.skipped_weights > before


@given(st.sampled_from([7, 16, 96]), st.sampled_from([1, 5, 64, 200]), st.booleans())
def test_weights_come_back_from_their_packing(kernels, inputs, outputs, int8):
    weight = normal(outputs, inputs)
    error = (kernels.pack(weight, normal(outputs), int8).weight() - weight).abs()
    half_a_step = weight.abs().amax(dim=1, keepdim=True) / 254
    assert error.shape == weight.shape and (error <= 1.001 * half_a_step * int8).all()


@pytest.mark.skipif("AMX" not in USABLE, reason="needs a processor with AMX")
@given(st.integers(1, 140), st.sampled_from([64, 96, 192, 1024, 2112]), st.sampled_from([5, 64, 200]))
def test_amx_changes_no_bit_even_after_torch_has_used_it(rows, inputs, outputs):
    states, weight, bias = normal(rows, inputs), normal(outputs, inputs), normal(outputs)

    def products(kernels):
        layer, output = (
            kernels.pack(weight, bias, int8=True),
            kernels.pack(normal(128, inputs), normal(128), True),
        )
        for way in ({}, {"relu": True}, {"onto": normal(rows, outputs)}):
            torch.mm(normal(40, 96).bfloat16(), normal(96, 40).bfloat16())
            yield kernels.linear(states, layer, **way)
        yield kernels.log_probabilities(states, output)

    assert all(map(torch.equal, products(load_kernels("AMX")), products(load_kernels("VNNI"))))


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


class Pair:
    """An attention sublayer and a feed-forward one, packed and in fp64."""

    def __init__(self, kernels, heads, head_size, pre_norm, makes_keys=True, int8=False):
        self.kernels, self.heads, self.pre_norm, self.width = kernels, heads, pre_norm, heads * head_size
        width, self.norm = self.width, tuple(1 + normal(2, self.width) / 4)
        shapes = [((3 if makes_keys else 1) * width, width), (width, width), (80, width), (width, 80)]
        self.layers = [(normal(*shape) / shape[1] ** 0.5, normal(shape[0]) / 4) for shape in shapes]
        before, after = (self.norm, None) if pre_norm else (None, self.norm)
        self.packed = [
            PackedSublayer(kernels.pack(*enter, int8, before), kernels.pack(*leave, int8), after)
            for enter, leave in (self.layers[:2], self.layers[2:])
        ]

    def run(self, states, keys):
        return self.kernels.sublayers(states.clone(), self.packed[0], keys, self.heads, self.packed[1])

    def exact(self, states, keys_values=lambda own: own, visible=None, feeds=True):
        """For one sentence. `keys_values` maps the rows' own to those that they attend to."""

        def attend(projected):
            parts = projected[:, : self.width], *keys_values(projected[:, self.width :]).double().chunk(2, 1)
            by_head = (each.unflatten(1, (self.heads, -1)).transpose(0, 1) for each in parts)
            return functional.scaled_dot_product_attention(*by_head, visible).transpose(0, 1).flatten(1)

        def norm(rows, applies):
            scale, shift = (each.double() for each in self.norm)
            return functional.layer_norm(rows, [self.width], scale, shift) if applies else rows

        states, layers = states.double(), [[each.double() for each in layer] for layer in self.layers]
        for mix, enter, leave in [(attend, *layers[:2]), (torch.relu, *layers[2:])][: 1 + feeds]:
            mixed = mix(functional.linear(norm(states, self.pre_norm), *enter))
            states = norm(states + functional.linear(mixed, *leave), not self.pre_norm)
        return states


FORMS = st.tuples(st.sampled_from([1, 4, 5]), st.sampled_from([16, 32, 48, 80]), st.booleans())
LENGTHS = st.lists(st.integers(1, 70) | st.just(170), min_size=1, max_size=6)


def assert_batch_is_exact(pair, lengths):
    states, starts = normal(sum(lengths), pair.width), torch.tensor([0, *lengths]).cumsum(dim=0)
    exact = torch.cat([pair.exact(each) for each in states.split(lengths)])
    assert_close(pair.run(states, Keys(max(lengths), starts=starts)), exact)


def assert_batch_equals_lone_sentences(pair, lengths):
    states, starts = normal(sum(lengths), pair.width), torch.tensor([0, *lengths]).cumsum(dim=0)
    alone = torch.cat([pair.run(each[None], Keys(len(each)))[0] for each in states.split(lengths)])
    assert torch.equal(pair.run(states, Keys(max(lengths), starts=starts)), alone)


@given(FORMS, LENGTHS)
def test_unpadded_sentences_attend_to_themselves(kernels, form, lengths):
    assert_batch_is_exact(Pair(kernels, *form), lengths)


@given(FORMS, LENGTHS, st.booleans())
def test_a_sentence_is_the_same_alone_as_in_a_batch(kernels, form, lengths, int8):
    assert_batch_equals_lone_sentences(Pair(kernels, *form, int8=int8), lengths)


@given(FORMS, LENGTHS, st.sampled_from([1, 7, 500]), st.booleans())
def test_rows_that_are_alike_share_a_product_and_no_bit_changes(kernels, form, lengths, kinds, int8):
    pair, starts = Pair(kernels, *form, int8=int8), torch.tensor([0, *lengths]).cumsum(dim=0)
    alike, keys = (normal(sum(lengths)) * 1000).long() % kinds, Keys(max(lengths), starts=starts)
    states, before = normal(kinds, pair.width)[alike], kernels.skipped_weights
    assert torch.equal(pair.run(states, keys._replace(alike=alike)), pair.run(states, keys))
    repeats = (len(alike) - len(set(alike.tolist()))) * (len(alike) >= kernels.block_rows)
    assert kernels.skipped_weights - before == repeats * 3 * pair.width**2


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_wide_model_whose_batch_takes_other_paths_than_a_lone_sentence(kernels, pre_norm):
    lengths = [23, 1, 90, 5, 40, 64, 31]
    assert_batch_is_exact(Pair(kernels, 4, 128, pre_norm), lengths)
    assert_batch_equals_lone_sentences(Pair(kernels, 4, 128, pre_norm, int8=True), lengths)


def test_a_span_beyond_the_stored_keys_is_not_read(kernels):
    pair = Pair(kernels, 1, 16, True, makes_keys=False)
    with pytest.raises(AssertionError):
        pair.run(normal(1, 2, 16), Keys(3, spans=torch.tensor([[2, 3]]), stored=normal(4, 32)))


@given(FORMS, LENGTHS, st.integers(1, 60))
def test_attention_to_a_source_reads_only_its_span(kernels, form, lengths, rows):
    pair = Pair(kernels, *form, makes_keys=False)
    states, stored = normal(len(lengths), rows, pair.width), normal(len(lengths), 172, 2 * pair.width)
    exact = []
    for own, source, length in zip(states, stored.flip(0), lengths, strict=True):
        exact.append(pair.exact(own, lambda _, seen=source[1 : 1 + length]: seen))
    for source, length in zip(stored, lengths[::-1], strict=True):
        source[0] = source[1 + length :] = math.nan
    spans = torch.tensor([(172 * (len(lengths) - 1 - row) + 1, each) for row, each in enumerate(lengths)])
    assert_close(pair.run(states, Keys(max(lengths), spans=spans, stored=stored)), torch.stack(exact))


@given(FORMS, st.lists(st.integers(1, 20), min_size=1, max_size=3))
def test_causal_attention_whole_and_in_stages(kernels, form, stages):
    pair, length = Pair(kernels, *form), sum(stages)
    states, earlier = normal(3, length, pair.width), torch.ones(length, length, dtype=torch.bool).tril()
    exact = torch.stack([pair.exact(each, visible=earlier) for each in states])
    assert_close(pair.run(states, Keys(length, causal=True)), exact)
    stored, seen = torch.full((3, length, 2 * pair.width), math.nan), 0
    for part, expected in zip(states.split(stages, dim=1), exact.split(stages, dim=1), strict=True):
        seen += part.shape[1]
        spans = torch.tensor([(row * length, seen) for row in range(3)])
        assert_close(
            pair.run(part.contiguous(), Keys(seen, spans=spans, stored=stored, causal=True)), expected
        )


@given(FORMS, st.integers(1, 9), st.integers(0, 40))
def test_attention_along_paths(kernels, form, beams, length):
    pair, paths = Pair(kernels, *form), (normal(2 * beams, length + 1).abs() * 50).int() % 5
    states, steps = normal(2, beams, pair.width), normal(length, 5, 2 * pair.width)
    paths[:, -1], stored = torch.arange(2 * beams), torch.full((2 * beams, 2 * pair.width), math.nan)
    exact = [
        pair.exact(row[None], lambda own, path=path: torch.cat([steps[range(length), path[:-1]], own]))
        for row, path in zip(states.flatten(0, 1), paths, strict=True)
    ]
    keys = Keys(length + 1, stored=stored, steps=[*steps, stored], paths=paths.view(2, beams, -1))
    assert_close(pair.run(states, keys).flatten(0, 1), torch.cat(exact))


@given(FORMS, st.integers(1, 110), st.lists(st.integers(0, 40), min_size=1, max_size=4))
def test_folded_attention(kernels, form, beams, lengths):
    """A length of 0 stands for a source that is not folded."""
    pair = Pair(kernels, *form, makes_keys=False)
    norm, states = Norm(*pair.norm, kernels), normal(len(lengths), beams, pair.width)
    enter = Projection(*pair.layers[0], kernels, False, norm if pair.pre_norm else None)
    reading = Sublayer(enter, Projection(*pair.layers[1], kernels, False), None if pair.pre_norm else norm)
    sources = [normal(min(length, form[1]), 2 * pair.width) for length in lengths]
    weights, found = by_head(reading, pair.heads), states.clone()
    folded = [fold(kernels, reading, weights, each) if len(each) else None for each in sources]
    kernels.folded_attention(found, folded, pair.heads)
    for own, before, source in zip(found, states, sources, strict=True):
        exact = pair.exact(before, lambda _, source=source: source, feeds=False) if len(source) else before
        assert_close(own, exact.double())


@given(st.integers(1, 9), st.integers(1, 5), st.sampled_from([FEW + 1, 200]))
def test_the_upper_bounds_are_torchs_and_hold(kernels, candidates, positions, words):
    states, output, rows = (
        normal(candidates, positions, 48) / 3,
        normal(words, 48),
        torch.arange(candidates) % 2,
    )
    few = normal(2, positions, words).argsort(dim=2)[..., :FEW]
    plain = SimpleNamespace(
        kernels=None,
        fused=False,
        output_rows=output,
        output_sum=output.sum(dim=0),
        vocabulary_size=words,
        width=48,
    )
    bounds = kernels.upper_bounds(states, rows, few, output, plain.output_sum)
    assert_close(bounds, _upper_bounds(plain, states, rows, few).double())
    assert (bounds > (states @ output.T).log_softmax(dim=2).gather(2, few[rows, :, :1])[..., 0] - 1e-4).all()


@given(st.integers(1, 110), st.sampled_from([16, 48, 1024]))
def test_int8_is_the_exact_product_of_the_rounded_numbers(kernels, rows, inputs):
    # Whole numbers that span each range round to themselves. The extremes try the 16 bits.
    top = 128 if kernels.instructions in ("VNNI", "AMX") else 64
    states, weight = (
        (normal(rows, inputs) * top / 2).round().clamp(1 - top, top),
        (normal(128, inputs) * 60).round().clamp(-127, 127),
    )
    states[:, :4], weight[:, :4], states[:, 4] = top, 127, 1 - top
    states[0], bias = 5, normal(128)
    exact = functional.linear(states.double() / 4, weight.double() / 8, bias.double())
    ours = kernels.linear(states / 4, kernels.pack(weight / 8, bias, int8=True))
    torch.testing.assert_close(ours.double(), exact, atol=0.02, rtol=1e-6)


@given(st.integers(0, 110), st.sampled_from([16, 48, 1024]))
def test_rounded_inputs_and_weights_give_int8s_product(kernels, rows, inputs):
    states, layer = (
        normal(rows, inputs),
        kernels.pack(normal(64, inputs) / inputs**0.5, normal(64), int8=True),
    )
    exact = kernels.rounded_inputs(states, layer).double() @ layer.weight().double().T + normal(64)
    assert_close(kernels.linear(states, layer), exact)


@pytest.mark.parametrize("inputs", [16, 24, 48, 64, 80])
@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf])
def test_int8_passes_on_an_input_that_is_not_finite_to_its_row_alone(kernels, inputs, fault):
    states, layer = normal(2 * inputs, inputs), kernels.pack(normal(64, inputs), normal(64), int8=True)
    clean = kernels.linear(states, layer)
    states[::2].diagonal().fill_(fault)
    products = kernels.linear(states, layer)
    assert not products[::2].isfinite().any() and torch.equal(products[1::2], clean[1::2])


@given(
    st.integers(1, 7),
    st.sampled_from([1, 5, 50]),
    st.sampled_from([1, 10, 100]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.1, 1]),
    st.sampled_from([0, 200, 400]),
)
def test_the_best_extensions_are_those_of_sorting_all_legal_ones(
    kernels, sentences, beams, count, int8, apart, sharpness, favourite
):
    bias = torch.where(torch.arange(512) < 460, 0, -math.inf)
    bias[favourite] = 5 * sharpness
    layer = kernels.pack(sharpness * normal(512, 16), bias, int8)
    states, so_far = normal(sentences, beams, 16), -3 * normal(sentences, beams).abs()
    has_text, room = normal(sentences, beams, 1)[..., 0] > 0, torch.arange(sentences) % 3
    is_blank, endings = torch.arange(512) % 3 == 0, torch.empty(sentences, beams) if apart else None
    so_far[:, 3:4] = -math.inf
    scores, places = kernels.best_extensions(states, layer, so_far, has_text, room, is_blank, count, endings)
    options = kernels.log_probabilities(states.flatten(0, 1), layer).view(sentences, beams, 512)
    totals = forbid_illegal(options, has_text, room[:, None], is_blank) + so_far[..., None]
    if apart:
        hopeless = (endings == -math.inf) & (totals[..., EOS] <= scores[:, -1:])
        assert ((endings == totals[..., EOS]) | hopeless).all()
        totals[..., EOS] = -math.inf
    padded = functional.pad(totals.flatten(1), (0, count), value=-math.inf)
    expected, where = padded.sort(dim=1, descending=True, stable=True)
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
