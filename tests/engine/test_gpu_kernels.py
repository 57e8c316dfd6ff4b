"""Each of Triton's kernels against torch in fp64. Without a GPU, set TRITON_INTERPRET=1 to run them."""

import math
import unittest
from itertools import product

import torch
from torch.nn import functional

from amortized_nmt.search.devices import choose_device
from amortized_nmt.search.gpu import triton_runs
from amortized_nmt.search.kernels import Keys
from amortized_nmt.search.prefixes import forbid_illegal
from amortized_nmt.search.sublayers import Norm
from amortized_nmt.tokens import EOS

DEVICE = choose_device("auto")
if RUNS := triton_runs(DEVICE, 128, 4):
    from amortized_nmt.search.gpu.attention import Attention
    from amortized_nmt.search.gpu.layers import Layers
    from amortized_nmt.search.gpu.output import OutputLayer

# Plain TF32 would miss fp32's by far.
TOLERANCES = {torch.float32: 3e-5, torch.float16: 6e-3, torch.bfloat16: 5e-2}
TYPES = list(TOLERANCES)[: 3 if DEVICE.type == "cuda" else 2]  # the interpreter has no bf16
HEADS = 4
FORMS = [*((dtype, 128) for dtype in TYPES), (torch.float32, 512), (torch.float16, 512)]


def normal(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(math.prod(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(DEVICE, dtype)


def longs(values):
    return torch.tensor(values, device=DEVICE)


def assert_close(ours, exact, dtype):
    torch.testing.assert_close(
        ours.double().cpu(), exact.cpu(), atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype]
    )


def attended(queries, keys_values, causal=False):
    """For one sentence, whose queries are its last positions."""
    parts = (each.cpu().double() for each in (queries, *keys_values.chunk(2, dim=1)))
    visible = torch.ones(len(queries), len(keys_values), dtype=torch.bool)
    visible = visible.tril(len(keys_values) - len(queries)) if causal else visible
    by_head = (each.unflatten(1, (HEADS, -1)).transpose(0, 1) for each in parts)
    return functional.scaled_dot_product_attention(*by_head, visible).transpose(0, 1).flatten(1)


@unittest.skipUnless(RUNS, "Triton does not run here")
class Kernels(unittest.TestCase):
    def test_norms_and_the_bias_that_they_add(self):
        for dtype, width in [*FORMS, (torch.float32, 96)]:
            with self.subTest(dtype=dtype, width=width):
                layers, states = Layers(width, 1, DEVICE), normal(37, width, dtype=dtype) + 3
                scale, shift, bias = normal(3, width, dtype=dtype)
                norm, biased = Norm(scale, shift, None), states.double() + bias
                exact = Norm(scale.double(), shift.double(), None).normalise
                own = states.clone()
                assert_close(layers.normalise(own, norm, own), exact(states.double()), dtype)
                own = states.clone()
                assert_close(layers.normalise(own, norm, own, bias), exact(biased), dtype)
                own = states.clone()
                assert_close(layers.normalise(own, norm, own.clone(), bias), exact(states.double()), dtype)
                assert_close(own, biased, dtype)

    def test_attention_within_sentences(self):
        lengths = [1, 37, 16, 5]
        for dtype, width in FORMS:
            attend, padded = Attention(width, HEADS, DEVICE).attend, normal(4, 37, 3 * width, dtype=dtype)
            queries, own = padded[..., :width], padded[..., width:]
            with self.subTest("unpadded", dtype=dtype, width=width):
                parts = [each[:length] for each, length in zip(padded, lengths, strict=True)]
                ours = attend(torch.cat(parts), Keys(37, starts=longs([0, *lengths]).cumsum(dim=0)), 0)
                assert_close(
                    ours, torch.cat([attended(each[:, :width], each[:, width:]) for each in parts]), dtype
                )
            with self.subTest("padded", dtype=dtype, width=width):
                ours = attend(
                    padded.flatten(0, 1), Keys(37, spans=longs([[9, each] for each in lengths])), 37
                )
                exact = [attended(queries[row], own[row, :length]) for row, length in enumerate(lengths)]
                assert_close(ours, torch.cat(exact), dtype)
            exact = torch.stack([attended(queries[row], own[row], causal=True) for row in range(4)])
            with self.subTest("causal", dtype=dtype, width=width):
                assert_close(
                    attend(padded.flatten(0, 1), Keys(37, causal=True), 37), exact.flatten(0, 1), dtype
                )
            with self.subTest("in stages", dtype=dtype, width=width):
                stored = own.new_full(own.shape, math.nan)
                for start, end in [(0, 18), (18, 19), (19, 37)]:
                    spans = longs([[37 * row, end] for row in range(4)])
                    keys = Keys(end, spans=spans, stored=stored, causal=True)
                    ours = attend(padded[:, start:end].flatten(0, 1).contiguous(), keys, end - start)
                    assert_close(ours, exact[:, start:end].flatten(0, 1), dtype)

    def test_attention_to_a_source_reads_only_its_span(self):
        spans = [(45, 3), (1, 40), (45, 3)]
        for (dtype, width), rows in product(FORMS, [1, 20]):
            with self.subTest(dtype=dtype, width=width, rows=rows):
                queries, stored = normal(3, rows, width, dtype=dtype), normal(50, 2 * width, dtype=dtype)
                stored[0] = stored[41:45] = stored[48:] = math.nan
                keys = Keys(40, spans=longs(spans), stored=stored)
                ours = Attention(width, HEADS, DEVICE).attend(queries.flatten(0, 1), keys, rows)
                exact = [
                    attended(queries[row], stored[at : at + size]) for row, (at, size) in enumerate(spans)
                ]
                assert_close(ours, torch.cat(exact), dtype)

    def test_attention_along_paths(self):
        for (dtype, width), length in product(FORMS, [1, 2, 19]):
            with self.subTest(dtype=dtype, width=width, length=length):
                projected, stored = normal(5, 3 * width, dtype=dtype), normal(30, 2 * width, dtype=dtype)
                paths = (normal(5, length).abs() * 99).long() % 25
                paths[:, -1], stored[25:] = longs(range(25, 30)), math.nan
                keys = Keys(length, stored=stored[10], paths=(paths - 10) * 2 * width)
                ours = Attention(width, HEADS, DEVICE).attend(projected, keys, 5)
                self.assertTrue(torch.equal(stored[25:], projected[:, width:]))
                exact = [attended(projected[row, None, :width], stored[paths[row]]) for row in range(5)]
                assert_close(ours, torch.cat(exact), dtype)

    def test_scores_of_given_tokens_and_their_rivals(self):
        for (dtype, width), count in product(FORMS, [0, 3]):
            with self.subTest(dtype=dtype, width=width, count=count):
                rows = 3 if count else 1100
                states, weights = (
                    normal(rows, 1, width, dtype=dtype),
                    normal(300, width, dtype=dtype) / width**0.5,
                )
                layer, tokens = OutputLayer(weights, longs([False] * 300)), longs(range(rows)) * 131 % 300
                found = layer.choose(states, count, tokens, None, 65)
                exact = (states[:, 0].double() @ weights.double().T).log_softmax(dim=1)
                assert_close(found.picked, exact.gather(1, tokens[:, None]), torch.float32)
                others = exact.scatter(1, tokens[:, None], -math.inf)
                assert_close(others.gather(1, found.tokens), others.topk(count).values, dtype)

    def test_the_best_extensions_are_those_of_sorting_all_legal_ones(self):
        is_blank, room = longs(range(300)) % 3 == 0, longs([0, 1, 2, 0, 1, 2])
        for dtype, (beams, count), apart in product(TYPES, [(1, 1), (1, 4), (5, 7)], [None, EOS]):
            with self.subTest(dtype=dtype, beams=beams, count=count, apart=apart):
                # Few values, so that logits are exact and many tie. So do a sentence's first two beams.
                states, weights = (normal(*each, 128).sign().to(dtype) / 4 for each in [(6, beams), (300,)])
                so_far, has_text = -normal(6, beams).abs(), longs(range(6 * beams)).view(6, beams) % 2 == 0
                states[:, 1:2], so_far[:, 1:2], so_far[:, 3:4] = states[:, :1], so_far[:, :1], -math.inf
                found = OutputLayer(weights, is_blank).choose(
                    states, count, apart, (so_far, has_text, room), 10
                )
                options = (states.double() @ weights.double().T).log_softmax(dim=2)
                totals = forbid_illegal(options, has_text, room[:, None], is_blank) + so_far[..., None]
                if apart:
                    assert_close(found.picked, totals[..., EOS], torch.float32)
                    totals[..., EOS] = -math.inf
                best, places = (
                    each[:, :count] for each in totals.flatten(1).sort(descending=True, stable=True)
                )
                assert_close(found.scores, best, torch.float32)
                places = places.masked_fill(best == -math.inf, EOS)
                self.assertEqual((found.parents * 300 + found.tokens).tolist(), places.tolist())

    def test_a_nan_is_passed_on_with_tokens_that_exist(self):
        for dtype, (beams, count), damage in product(TYPES, [(1, 1), (3, 2)], [math.nan, math.inf]):
            with self.subTest(dtype=dtype, beams=beams, damage=damage):
                states, weights = normal(2, beams, 128, dtype=dtype), normal(300, 128, dtype=dtype)
                states[0, -1, 0] = damage
                found = OutputLayer(weights, longs([False] * 300)).choose(states, count, EOS, None, 10)
                self.assertEqual(found.scores.isnan().tolist(), [[True] * count, [False] * count])
                self.assertTrue(found.picked[0, -1].isnan())
                self.assertEqual(found.tokens[0].tolist(), [EOS] * count)
