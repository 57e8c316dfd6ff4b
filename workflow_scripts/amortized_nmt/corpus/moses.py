"""Moses' tokenisation and its inverse, for vocabularies that were learned on such text."""

import unicodedata
from collections.abc import Container

from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

from amortized_nmt.corpus.languages import short_code
from amortized_nmt.corpus.text import without_diacritics
from amortized_nmt.settings.subwords import Moses


class Tokeniser:
    def __init__(self, settings: Moses, language: str, code: str | None = None) -> None:
        """`code` names the language whose rules apply, if that is not the usual one."""
        self.settings, self._strips = settings, language in settings.strip_diacritics
        code = code or short_code(language)
        self._normaliser = MosesPunctNormalizer(code)
        self._tokeniser, self._detokeniser = MosesTokenizer(code), MosesDetokenizer(code)
        self._prefixes = {each.lower() for each in self._tokeniser.NONBREAKING_PREFIXES}

    def words(self, line: str) -> list[str]:
        settings = self.settings
        if settings.normalise_punctuation:
            line = self._normaliser.normalize(line)
            if not line.isprintable():  # Moses leaves a space for each, where sacremoses would join the words
                line = "".join(" " if unicodedata.category(each)[0] == "C" else each for each in line)
        if self._strips:
            line = without_diacritics(line)
        words = self._tokeniser.tokenize(line, settings.split_hyphens, escape=settings.escape)
        if words and words[-1].endswith(".") and words[-1].strip(".") and not words[-1].endswith(".."):
            words[-1:] = words[-1][:-1], "."  # Moses' own script splits a line's last one, even of "U.S."
        # Last, since the case of the next word says whether a full stop ends a sentence.
        return [word.lower() for word in words] if settings.lowercase else words

    def with_stops_apart(self, words: list[str], whole: Container[str]) -> list[str]:
        """Of lower-case text, in which no capital shows a sentence's end. `whole` has known abbreviations."""
        parted = []
        for word in words:
            stem = word.removesuffix(".")
            is_short = "." in stem or stem in self._prefixes or word in whole
            parted += [word] if is_short or stem in (word, "") else [stem, "."]
        return parted

    def text(self, words: list[str]) -> str:
        text = self._detokeniser.detokenize(words, unescape=self.settings.escape)
        # Moses leaves one that a model has repeated, or set after half a word.
        return text.replace("@-@", "-") if self.settings.split_hyphens else text
