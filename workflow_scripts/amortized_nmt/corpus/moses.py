"""Moses' tokenisation and its inverse, for vocabularies that were learned on such text."""

import re
import unicodedata

from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

from amortized_nmt.settings.subwords import Moses

_DIACRITICS = re.compile("[\u0300-\u036f]")


class Tokeniser:
    def __init__(self, settings: Moses, language: str) -> None:
        self.settings, self._strips = settings, language in settings.strip_diacritics
        code = re.split("[-_]", language)[0].lower()
        self._normaliser = MosesPunctNormalizer(code, post_remove_control_chars=True)
        self._tokeniser, self._detokeniser = MosesTokenizer(code), MosesDetokenizer(code)

    def words(self, line: str) -> list[str]:
        settings = self.settings
        if settings.normalise_punctuation:
            line = self._normaliser.normalize(line)
        if self._strips:
            line = unicodedata.normalize("NFC", _DIACRITICS.sub("", unicodedata.normalize("NFD", line)))
        words = self._tokeniser.tokenize(line, settings.split_hyphens, escape=settings.escape)
        if words and words[-1].endswith(".") and words[-1].strip(".") and not words[-1].endswith(".."):
            words[-1:] = words[-1][:-1], "."  # Moses' own script splits a line's last one, even of "U.S."
        # Last, since the case of the next word says whether a full stop ends a sentence.
        return [word.lower() for word in words] if settings.lowercase else words

    def text(self, words: list[str]) -> str:
        return self._detokeniser.detokenize(words, unescape=self.settings.escape)
