"""Each exact shortcut against the plain computation, on seeded random models.

These need torch alone, and use a GPU if there is one:
    PYTHONPATH=workflow_scripts:benchmarks python -m unittest discover tests/engine
"""

import math
import os
import random
import unittest
from itertools import chain, product
from unittest import mock

import torch
from torch.nn import functional

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search import TRITON_SWITCH, cache, folding, rerank
from amortized_nmt.search import network as network_module
from amortized_nmt.search.batching import default_batch_tokens, pad
from amortized_nmt.search.beam import beam_search, search_prefixes
from amortized_nmt.search.devices import DTYPES, choose_device, fast_precisions
from amortized_nmt.search.ensemble import ensemble_beam_search
from amortized_nmt.search.gpu import triton_runs
from amortized_nmt.search.kernels import KERNELS
from amortized_nmt.search.network import Network, sinusoids
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.pruning import pruned_lists
from amortized_nmt.search.refinement import refine
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.scoring import forced_scores, padded_scores
from amortized_nmt.search.stepwise import sample
from amortized_nmt.tokens import BOS, EOS, PAD, UNK, best_candidate
from operations import counting
from random_models import Form, random_sentences, random_weights

DEVICE = choose_device("auto")
SMALL = Form(source_words=90, target_words=70, width=128, heads=4, feed_forward=64, layers=2)
ENGINES = [
    *["triton"] * triton_runs(DEVICE, SMALL.width, SMALL.heads),
    *["c"] * bool(KERNELS and DEVICE.type == "cpu"),
    "torch",
]


def cap(length):
    return length + 2


def plain_scores(weights, form, source, prefix):
    """Log-probabilities after each start of `prefix`: one sentence, in fp64, with nothing shared."""
    weights = {name: each.double() for name, each in weights.items()}

    def layer(name, states):
        return functional.linear(states, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name, states):
        return functional.layer_norm(states, [form.width], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def sublayer(name, states, work):
        return states + work(norm(name, states)) if form.pre_norm else norm(name, states + work(states))

    def attention(name, memory=None, causal=False):
        def work(states):
            inputs = zip("qkv", [states, *[states if memory is None else memory] * 2], strict=True)
            heads = (
                layer(f"{name}.{part}_proj", each).unflatten(1, (form.heads, -1)).transpose(0, 1)
                for part, each in inputs
            )
            mixed = functional.scaled_dot_product_attention(*heads, is_causal=causal)
            return layer(f"{name}.out_proj", mixed.transpose(0, 1).flatten(1))

        return work

    def stack(name, tokens, memory=None):
        states = weights[f"{name}.embed_tokens.weight"][tokens] * form.width**0.5 + sinusoids(
            len(tokens), form.width
        )
        for at in (f"{name}.layers.{number}" for number in range(form.layers)):
            states = sublayer(
                f"{at}.self_attn_layer_norm", states, attention(f"{at}.self_attn", causal=memory is not None)
            )
            if memory is not None:
                states = sublayer(
                    f"{at}.encoder_attn_layer_norm", states, attention(f"{at}.encoder_attn", memory)
                )
            states = sublayer(
                f"{at}.final_layer_norm",
                states,
                lambda each, at=at: layer(f"{at}.fc2", layer(f"{at}.fc1", each).relu()),
            )
        return norm(f"{name}.layer_norm", states) if form.pre_norm else states

    states = stack("decoder", [EOS, *prefix], stack("encoder", [*source, EOS]))
    return (states @ weights["decoder.output_projection.weight"].T).log_softmax(dim=1)


def plain_total(weights, form, source, target):
    return plain_scores(weights, form, source, target)[range(len(target) + 1), [*target, EOS]].sum().item()


def plain_beam(weights, form, source, beam):
    """By sorting every extension of every prefix."""
    alive, finished = [(0.0, [])], []
    while alive and len(finished) < beam:
        options = [
            (so_far + score, prefix, token)
            for so_far, prefix in alive
            for token, score in enumerate(plain_scores(weights, form, source, prefix)[-1].tolist())
            if (token == EOS and prefix)
            or (token not in (BOS, PAD, EOS, UNK) and len(prefix) < cap(len(source)))
        ]
        options.sort(key=lambda each: -each[0])
        finished += [(score, prefix) for score, prefix, token in options[:beam] if token == EOS]
        alive = [(score, [*prefix, token]) for score, prefix, token in options[: 2 * beam] if token != EOS][
            :beam
        ]
    return sorted(finished[:beam], key=lambda each: -each[0] / (len(each[1]) + 1))


def pair(seed, engine, precision="fp32", sharpness=4):
    """Weights and networks. EOS is made likely, so that candidates end at different lengths."""
    form = SMALL._replace(pre_norm=bool(seed % 2))
    weights = [
        random_weights(each, 2 * seed + side, sharpness) for side, each in enumerate([form, form.reversed()])
    ]
    last = "decoder.layer_norm" if form.pre_norm else "decoder.layers.1.final_layer_norm"
    weights[0][f"{last}.weight"][0], weights[0][f"{last}.bias"][0] = 0, 1
    weights[0]["decoder.output_projection.weight"][EOS, 0] = 1.5 * sharpness
    return form, weights, [network_of(each, form, engine, precision) for each in weights]


def network_of(weights, form, engine, precision="fp32"):
    kernels = KERNELS if engine == "c" or precision == "int8" else None
    with mock.patch.dict(os.environ, {TRITON_SWITCH: str(int(engine == "triton"))}):
        return Network(weights, form.heads, form.pre_norm, (), DEVICE, DTYPES[precision], kernels)


class Shortcuts(unittest.TestCase):
    def test_the_search_and_shared_scoring_are_the_plain_ones(self):
        lengths = set()
        for seed, beam in [(0, 1), (1, 1), (2, 4), (3, 5)]:
            form, weights, _ = pair(seed, "torch")
            sources = random_sentences(form, [6, 2, 5, 1], seed)
            expected = [plain_beam(weights[0], form, source, beam) for source in sources]
            for engine in ENGINES:
                # Blocks so small that the encoder splits even this batch.
                with mock.patch.object(network_module, "_ENCODER_BLOCK", 7):
                    lists = nbest_lists(*pair(seed, engine)[2], sources, beam, cap=cap)
                for source, ours, plain in zip(sources, lists, expected, strict=True):
                    self.assertEqual([each.tokens for each in ours], [tokens for _, tokens in plain])
                    for each, (score, tokens) in zip(ours, plain, strict=True):
                        back = plain_total(weights[1], form.reversed(), tokens, source)
                        self.assertAlmostEqual(each.forward, score, delta=1e-3)
                        self.assertAlmostEqual(each.reverse, back, delta=1e-3)
                        lengths.add(len(tokens))
        self.assertGreater(len(lengths), 4)

    def test_pruning_keeps_every_winner_and_its_bounds_hold(self):
        spared = 0
        for seed, engine in product(range(4), ENGINES):
            form, _, (forward, reverse) = pair(seed, engine, sharpness=[4, 4, 1, 12][seed])
            sources = random_sentences(form, [9, 0, 1, 9, 4, 14], seed)
            sources.append(sources[0])
            whole = nbest_lists(forward, reverse, sources, 12, cap=cap)
            for gamma, batch_tokens in [
                (0, None),
                (1e-6, 800),
                (0.5, None),
                (0.5, 8),
                (1.5, 800),
                (1e6, None),
            ]:
                pruned = pruned_lists(reverse, sources, whole, gamma, batch_tokens)
                for exact, ours in zip(whole, pruned, strict=True):
                    winner = best_candidate(ours, gamma)
                    self.assertEqual(
                        (winner.tokens, winner.partial), (best_candidate(exact, gamma).tokens, False)
                    )
                    for full, each in zip(exact, ours, strict=True):
                        self.assertEqual(each[:2], full[:2])
                        self.assertGreater(each.reverse, full.reverse - 1e-3)
                        self.assertLess(each.reverse, math.inf if each.partial else full.reverse + 1e-3)
                        spared += each.partial and each.reverse < 0
        self.assertGreater(spared, 500)

    @unittest.skipUnless("c" in ENGINES, "int8 needs the compiled kernels")
    def test_pruning_in_int8_keeps_the_winners_of_full_scoring_in_int8(self):
        for seed in (1, 2):
            form, _, networks = pair(seed, "c", "int8")
            sources = random_sentences(form, list(range(1, 24)) * 6)
            whole = nbest_lists(*networks, sources, 10, cap=cap)
            for gamma in (0, 0.5, 3, 1e6):
                for exact, ours in zip(whole, pruned_lists(networks[1], sources, whole, gamma), strict=True):
                    self.assertEqual(best_candidate(ours, gamma).tokens, best_candidate(exact, gamma).tokens)
                    for full, each in zip(exact, ours, strict=True):
                        self.assertGreater(each.reverse, full.reverse - 1e-3)

    def test_a_tie_goes_to_the_earlier_candidate_under_pruning_too(self):
        form, _, (forward, reverse) = pair(0, ENGINES[0])
        sources = random_sentences(form, [5])
        (found,) = beam_search(forward, sources, 6, cap=cap)
        (pruned,) = pruned_lists(reverse, sources, [found * 2], 0.9)
        winner = best_candidate(pruned, 0.9)
        self.assertEqual([each.partial for each in pruned if each.tokens == winner.tokens], [False, False])

    def test_a_nan_is_refused_where_only_eos_is_legal(self):
        for engine in ENGINES:
            forward = pair(1, engine)[2][0]
            forward.target_embeddings[UNK + 1 :] = math.nan  # so the first step is sound
            with self.assertRaisesRegex(ExpectedError, "not finite"):
                beam_search(forward, [[5, 6]], 3, cap=lambda _: 1)

    def test_a_memory_budget_makes_smaller_batches_and_the_same_lists(self):
        form, _, networks = pair(1, ENGINES[0])
        sources, results = random_sentences(form, [5] * 12), []
        for spare in (math.inf, 2e6):
            networks[0].spare_bytes = networks[1].spare_bytes = spare
            with mock.patch.object(Network, "encode", autospec=True, side_effect=Network.encode) as encode:
                lists = nbest_lists(*networks, sources, 6, cap=cap)
            results.append(
                ([[each.tokens for each in own] for own in lists], len(encode.call_args_list[0].args[1]))
            )
        self.assertEqual(results[0][0], results[1][0])
        self.assertEqual([size for _, size in results], [12, 2])

    def test_a_source_that_may_not_fit_the_budget_alone_gets_a_warning(self):
        form, _, (network, _) = pair(1, ENGINES[0])
        network.spare_bytes = 2e6
        with self.assertNoLogs("amortized_nmt"):
            beam_search(network, random_sentences(form, [3]), 7, cap=cap)
        with self.assertLogs("amortized_nmt") as logged:
            beam_search(network, random_sentences(form, [90]), 7, cap=cap)
        self.assertIn("one source alone may take more", logged.output[0])

    @unittest.skipUnless("c" in ENGINES, "int8 is the compiled kernels'")
    def test_int8_scores_do_not_depend_on_the_batch(self):
        for width in (128, 160):  # heads that fill whole vectors, and heads that torch attends with
            form = Form(300, 300, width, 4, 192, 2)
            weights = [random_weights(form, seed, 3) for seed in (0, 1)]
            weights[1]["decoder.layers.1.final_layer_norm.bias"][5] += 20  # so that a level is coarse
            forward, reverse = (Network(each, 4, False, dtype=torch.int8) for each in weights)
            sources = random_sentences(form, [1, 2, 3] * 60 + list(range(4, 24)))
            together, apart = (
                nbest_lists(forward, reverse, sources, 10, tokens, cap=cap, prune_at=1.3)
                for tokens in (None, 60)
            )
            for ours, theirs in zip(chain(*together), chain(*apart), strict=True):
                self.assertEqual(ours.tokens, theirs.tokens)
                if not (ours.partial or theirs.partial):
                    self.assertAlmostEqual(ours.reverse, theirs.reverse, delta=1e-3)

    @unittest.skipUnless("c" in ENGINES, "only the compiled kernels' cache is thinned")
    @torch.inference_mode()
    def test_thinning_the_cache_frees_rows_and_changes_no_bit(self):
        for seed in range(4):
            form, _, (network, _) = pair(seed, "c")
            sources, lists, rows = random_sentences(form, [3, 16, 9, 15], seed), [], []
            for age in (1, 4, 99):
                with mock.patch.object(cache, "_THINNING_AGE", age):
                    prefixes = Prefixes(network, sources, 12, cap)
                    lists.append(search_prefixes(prefixes, 12).candidates(len(sources)))
                rows.append(sum(map(len, chain(*prefixes._cache._steps))))
            self.assertEqual(lists[:2], [lists[2]] * 2)
            self.assertLess(max(rows[:2]), rows[2])

    @unittest.skipUnless("c" in ENGINES, "only the compiled kernels fold")
    @mock.patch.multiple(folding, LEAST_BEAM=2, LEAST_WIDTH=SMALL.width)
    def test_folded_attention_gives_the_plain_lists_and_winners_in_any_batch(self):
        for seed in range(4):
            form, weights, networks = pair(seed, "c")
            sources = random_sentences(form, [1, 16, 6, 15], seed)  # with EOS, one is too long to fold
            folded = networks[0].fold(torch.inference_mode()(networks[0].encode)(pad(sources, DEVICE))).folded
            self.assertEqual(list(map(len, folded)), [2, 0, 2, 2])
            lists = nbest_lists(*networks, sources, 3, cap=cap)
            for source, own in zip(sources, lists, strict=True):
                plain = plain_beam(weights[0], form, source, 3)
                self.assertEqual([each.tokens for each in own], [tokens for _, tokens in plain])
                for each, (score, _) in zip(own, plain, strict=True):
                    self.assertAlmostEqual(each.forward, score, delta=1e-3)
                (alone,) = beam_search(networks[0], [source], 3, cap=cap)
                self.assertEqual([each.forward for each in alone], [each.forward for each in own])
            for gamma in (0, 0.5, 1e6):
                with mock.patch.object(folding, "LEAST_BEAM", 4):
                    unfolded = nbest_lists(*networks, sources, 3, cap=cap)
                pruned = nbest_lists(*networks, sources, 3, cap=cap, prune_at=gamma)
                winners = ([best_candidate(own, gamma).tokens for own in each] for each in (pruned, unfolded))
                self.assertEqual(*winners)

    @unittest.skipUnless("c" in ENGINES, "only the compiled kernels fold")
    def test_folding_counts_what_it_spares_less_what_it_costs(self):
        form, _, (network, _) = pair(1, "c")
        totals = []
        for least in (2, 99):
            with mock.patch.multiple(folding, LEAST_BEAM=least, LEAST_WIDTH=0), counting() as counts:
                beam_search(network, [[5, 6]], 3, cap=lambda _: 1)  # one row, and then three
            totals.append(sum(counts))
        spared, cost = 4 * 2 * form.width * (form.width - 3 * form.heads), 3 * 2 * form.width**2
        self.assertEqual(totals[1] - totals[0], 2 * form.layers * (spared - cost))

    @unittest.skipUnless("c" in ENGINES, "only the compiled kernels fold")
    def test_short_sources_make_smaller_batches_when_each_has_folded_weights(self):
        form, _, (network, _) = pair(1, "c")
        for least, sizes in [(2, [4, 4, 2]), (99, [10])]:
            sources = random_sentences(form, [1] * 10)
            with (
                mock.patch.multiple(folding, LEAST_BEAM=least, LEAST_WIDTH=0),
                mock.patch.object(Network, "encode", autospec=True, side_effect=Network.encode) as encode,
            ):
                beam_search(network, sources, 3, 4 * folding.LEAST_TOKENS, cap)
                ensemble_beam_search([network], sources, 3, 4 * folding.LEAST_TOKENS)
            self.assertEqual([len(call.args[1]) for call in encode.call_args_list], sizes * 2)

    @unittest.skipUnless("c" in ENGINES, "only the compiled kernels thin their cache")
    def test_only_a_network_that_thins_its_cache_gets_larger_batches(self):
        sizes = []
        for width in (512, 400):  # heads that fill whole vectors, and heads that torch attends with
            form = Form(30, 30, width, 4, 16, 1)
            network = network_of(random_weights(form, 0), form, "c")
            with mock.patch.object(rerank, "beam_lists") as search:
                nbest_lists(network, None, [], 2)
            sizes.append(search.call_args.args[3])
        self.assertEqual(sizes, [2 * default_batch_tokens(DEVICE), default_batch_tokens(DEVICE)])

    def test_an_ensemble_shares_the_budget_among_its_models(self):
        form, _, (network, _) = pair(1, ENGINES[0])
        network.spare_bytes, sizes = 4e6, []
        for count in (1, 2):
            with mock.patch.object(Network, "encode", autospec=True, side_effect=Network.encode) as encode:
                ensemble_beam_search([network] * count, random_sentences(form, [5] * 12), 6)
            sizes.append(len(encode.call_args_list[0].args[1]))
        self.assertLess(sizes[0], 12)
        self.assertEqual(sizes[1], sizes[0] // 2)

    def test_each_precision_is_near_fp32(self):
        form, _, (exact, _) = pair(1, ENGINES[0], sharpness=1)
        sources = random_sentences(form, [8] * 20)
        for engine, precision in product(ENGINES, fast_precisions(DEVICE)[1:]):
            if engine == "triton" and DEVICE.type == "cpu":
                continue  # the interpreter has neither bf16 nor int8
            networks = pair(1, engine, precision, sharpness=1)[2]
            found = [
                best_candidate(own, 0.5) for own in nbest_lists(*networks, sources, 4, cap=cap, prune_at=0.5)
            ]
            scores = forced_scores(exact, sources, [each.tokens for each in found])
            errors = [abs(each.forward - score) for each, score in zip(found, scores, strict=True)]
            self.assertTrue(1e-4 < max(errors) < 0.4, (engine, precision, max(errors)))

    def test_padded_tensors_give_the_same_scores_and_rows_can_fork(self):
        for engine in ENGINES:
            form, weights, (network, _) = pair(1, engine)
            sources, targets, rows = random_sentences(form, [3, 0, 7]), [[5, 6], []], [0, 1, 0]
            padded = functional.pad(pad(sources, DEVICE), (0, 2), value=PAD)
            ours = padded_scores(network, padded, pad(targets, DEVICE), padded.new_tensor(rows))
            self.assertEqual(ours.tolist(), forced_scores(network, sources, [targets[row] for row in rows]))
            with torch.inference_mode():
                prefixes = Prefixes(network, padded, 1, padded.new_tensor([4, 0, 9]))
                prefixes.advance()
                prefixes.keep(kept := padded.new_tensor([2, 0, 2]))
                prefixes.extend(padded.new_tensor([[7], [8], [9]]), prefixes.scores, kept >= 0)
                scores, _, tokens = prefixes.best_extensions(3)
            for row, (source, token) in enumerate([(2, 7), (0, 8), (2, 9)]):
                plain = plain_scores(weights[0], form, sources[source], [token])[-1, tokens[row].cpu()]
                torch.testing.assert_close(scores[row].cpu(), plain.float(), atol=1e-3, rtol=0)

    def test_samples_ensembles_and_refinement_are_the_same_in_each_engine(self):
        form, (weights, _), _ = pair(1, "torch")
        sources, results = random_sentences(form, [3, 6]), []
        masked = weights | {"decoder.embed_length.weight": weights["encoder.embed_tokens.weight"][:12]}
        for engine in ENGINES:
            network = network_of(weights, form, engine)
            found = [
                sample(network, sources, [random.Random(1), random.Random(2)], cap=cap),
                *ensemble_beam_search([network, network], sources[:1], 2),
                *(each.candidates for each in refine(network_of(masked, form, engine), sources, 2, 2)),
            ]
            results.append([each.tokens for own in found for each in own])
        self.assertEqual(results, [results[-1]] * len(ENGINES))

    @unittest.skipUnless("triton" in ENGINES, "Triton cannot run here")
    def test_triton_and_torch_count_the_same_operations(self):
        totals = []
        for engine in set(ENGINES) - {"c"}:  # which skips some
            form, _, networks = pair(1, engine)
            with counting() as counts:
                nbest_lists(*networks, random_sentences(form, [3, 6]), 3, cap=cap)
                nbest_lists(*networks, random_sentences(form, [3, 6]), 1, cap=cap, prune_at=0.5)
            totals.append(sum(counts))
        self.assertTrue(0 < min(totals) == max(totals), totals)
