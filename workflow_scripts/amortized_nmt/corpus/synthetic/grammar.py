"""Random sentences in German and English, with agreement, verb-second and verb-final order.

A detail (an adjective, or a manner, place or time) is always in the German, and missing from the
English with probability `omission`.
"""

import random
import re
from typing import NamedTuple

from amortized_nmt.corpus.synthetic import lexicon
from amortized_nmt.corpus.synthetic.lexicon import Entry
from amortized_nmt.corpus.text import Pair

_GENDERS = "mfnp"  # p stands for any plural
# By case and whether definite: the article and the adjective's ending, for each of _GENDERS.
_DECLENSION = {
    ("nominative", True): [("der", "e"), ("die", "e"), ("das", "e"), ("die", "en")],
    ("nominative", False): [("ein", "er"), ("eine", "e"), ("ein", "es"), ("", "e")],
    ("accusative", True): [("den", "en"), ("die", "e"), ("das", "e"), ("die", "en")],
    ("accusative", False): [("einen", "en"), ("eine", "e"), ("ein", "es"), ("", "e")],
    ("dative", True): [("dem", "en"), ("der", "en"), ("dem", "en"), ("den", "en")],
    ("dative", False): [("einem", "en"), ("einer", "en"), ("einem", "en"), ("", "en")],
}
_NOTHING = ("", "")


class _Verb(NamedTuple):
    second: str  # the finite verb of a German main clause
    last: str  # what ends that clause: a particle, participle or infinitive
    subordinate: str  # all of it, at the end of a subordinate clause
    english: str


class Grammar:
    def __init__(self, generator: random.Random, omission: float) -> None:
        self.random, self.omission = generator, omission

    def sentence(self) -> Pair:
        has_two_clauses = self._chance(0.25)
        detail_chance = 0.2 if has_two_clauses else 0.4
        german, english = self._clause(detail_chance, subordinate=False)
        if has_two_clauses:
            conjunction, clause = (
                self._word(lexicon.CONJUNCTIONS),
                self._clause(detail_chance, subordinate=True),
            )
            german = f"{german.rstrip()}, {conjunction[0]} {clause[0]}"
            english = f"{english} {conjunction[1]} {clause[1]}"
        english = re.sub(r"\ba +(?=[aeiou])", "an ", english)
        return _finished(re.sub(r"\bin dem\b", "im", german)), _finished(english)

    def _clause(self, detail_chance: float, subordinate: bool) -> Pair:
        plural = self._chance(0.3)
        subject = self._noun(lexicon.PEOPLE, lexicon.TRAITS, "nominative", plural, detail_chance)
        thing = self._noun(lexicon.THINGS, lexicon.LOOKS, "accusative", self._chance(0.3), detail_chance)
        verb = self._verb(plural)
        time = self._detail(self._word(lexicon.TIMES), detail_chance)
        manner = self._detail(self._word(lexicon.MANNERS), detail_chance)
        preposition = self._word(lexicon.PREPOSITIONS)
        building = self._noun(lexicon.PLACES, lexicon.LOOKS, "dative", False, detail_chance / 2)
        place = self._detail(
            (f"{preposition[0]} {building[0]}", f"{preposition[1]} {building[1]}"), detail_chance
        )

        english = [subject[1], verb.english.format(manner=manner[1]), thing[1], place[1], time[1]]
        parts = [subject[0], time[0], place[0], manner[0], thing[0]]
        if subordinate:
            return " ".join([*parts, verb.subordinate]), " ".join(english)
        # Any one part may come first. People do and things are done to, so the roles stay clear.
        present = [index for index, part in enumerate(parts) if part]
        first = parts.pop(self.random.choice(present) if self._chance(0.5) else 0)
        return " ".join([first, verb.second, *parts, verb.last]), " ".join(english)

    def _noun(
        self, nouns: list[Entry], adjectives: list[Entry], case: str, plural: bool, detail_chance: float
    ) -> Pair:
        (gender, *german), english = self._forms(nouns)
        definite = self._chance(0.6)
        article, ending = _DECLENSION[case, definite][_GENDERS.index("p" if plural else gender)]
        stem, translation = self._word(adjectives)
        adjective = self._detail((stem + ending, translation), detail_chance)
        english_article = "the" if definite else "" if plural else "a"
        return (
            f"{article} {adjective[0]} {german[plural]}",
            f"{english_article} {adjective[1]} {english[plural]}",
        )

    def _verb(self, plural: bool) -> _Verb:
        """The English has a slot for the manner, which goes before the main verb."""
        (singular, infinitive, participle, particle), (base, third_person, past) = self._forms(lexicon.VERBS)
        tense = self.random.choice(["present", "perfect", "modal"])
        if tense == "present":
            finite = infinitive if plural else singular
            return _Verb(
                finite, particle, particle + finite, f"{{manner}} {base if plural else third_person}"
            )
        if tense == "perfect":
            finite, last, english = "haben" if plural else "hat", particle + participle, f"{{manner}} {past}"
        else:
            modal, english_modal = (forms[plural] for forms in self._forms(lexicon.MODALS))
            finite, last, english = modal, particle + infinitive, f"{english_modal} {{manner}} {base}"
        return _Verb(finite, last, f"{last} {finite}", english)

    def _detail(self, phrase: Pair, chance: float) -> Pair:
        if not self._chance(chance):
            return _NOTHING
        return (phrase[0], "") if self._chance(self.omission) else phrase

    def _forms(self, entries: list[Entry]) -> list[list[str]]:
        """The forms of one German and one English synonym of a random entry."""
        return [side[-1] if self._chance(0.25) else side[0] for side in self.random.choice(entries)]

    def _word(self, entries: list[Entry]) -> Pair:
        german, english = self._forms(entries)
        return german[0], english[0]

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability


def _finished(words: str) -> str:
    text = " ".join(words.split())
    return f"{text[0].upper()}{text[1:]}."
