"""int8's near ties against the plain computation in fp32, on seeded random models."""

import unittest
from itertools import product

from test_shortcuts import ENGINES, cap, pair, plain_total

from amortized_nmt.search.pruning import pruned_lists
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.ties import MOST_TIED, TieBreakers, near_ties, tie_width
from amortized_nmt.tokens import Candidate, best_candidate
from random_models import random_sentences


class NearTies(unittest.TestCase):
    def test_they_are_the_closest_few_with_the_leader_first(self):
        width = tie_width([5] * 8, 1)
        for behind, places in [
            ([0], []),
            ([1.01, 0], []),
            ([0.99, 0, 1.01], [1, 0]),
            ([0.5, 0, 0.9, 0, 0.2], [1, 3, 4]),
        ]:
            candidates = [Candidate([4], -1 - share * width / 2, -share * width / 2) for share in behind]
            self.assertEqual(near_ties([5] * 8, candidates, 1), places)


@unittest.skipUnless("c" in ENGINES, "int8 needs the compiled kernels")
class Breaking(unittest.TestCase):
    def setUp(self):
        self.form, self.weights, self.rough = pair(1, "c", "int8", sharpness=2)
        self.breakers = TieBreakers(*pair(1, "c", sharpness=2)[2])
        self.sources = random_sentences(self.form, list(range(12)) * 40)
        self.whole = nbest_lists(*self.rough, self.sources, 10, cap=cap)

    def test_fp32_picks_among_them_and_no_other_score_changes(self):
        overturned = 0
        decided = self.breakers.applied_to(self.sources, self.whole, 0.5)
        for source, before, after in zip(self.sources, self.whole, decided, strict=True):
            tied = near_ties(source, before, 0.5)
            changed = {place for place, each in enumerate(before) if each != after[place]}
            self.assertLessEqual(changed, set(tied[1:]))
            exact = [
                plain_total(self.weights[0], self.form, source, before[place].tokens)
                + 0.5 * plain_total(self.weights[1], self.form.reversed(), before[place].tokens, source)
                for place in tied
            ]
            for place, reward in zip(tied, exact, strict=True):
                lead = after[place].reward(0.5) - after[tied[0]].reward(0.5)
                self.assertAlmostEqual(lead, reward - exact[0], delta=1e-3)
            overturned += best_candidate(after, 0.5).tokens != best_candidate(before, 0.5).tokens
        self.assertGreater(overturned, 1)

    def test_pruning_keeps_them_all(self):
        sizes = set()
        for gamma, batch_tokens in product((0, 1e-6, 0.5, 3, 1e6), (None, 400)):
            pruned = pruned_lists(self.rough[1], self.sources, self.whole, gamma, batch_tokens)
            self.assertTrue(any(each.partial for own in pruned for each in own))
            both = (self.breakers.applied_to(self.sources, each, gamma) for each in (self.whole, pruned))
            for source, before, full, ours in zip(self.sources, pruned, *both, strict=True):
                tied, winner = near_ties(source, before, gamma), best_candidate(ours, gamma)
                self.assertFalse(winner.partial or any(before[place].partial for place in tied))
                self.assertEqual(winner.tokens, best_candidate(full, gamma).tokens)
                sizes.add(len(tied))
        self.assertEqual(sizes, {0, *range(2, MOST_TIED + 1)})

    def test_lists_without_a_tie_are_left_as_they_are(self):
        lone = [own[:1] for own in self.whole]
        self.assertEqual(self.breakers.applied_to(self.sources, lone, 0.5), lone)
        self.assertEqual(self.breakers.applied_to([], [], 0.5), [])
