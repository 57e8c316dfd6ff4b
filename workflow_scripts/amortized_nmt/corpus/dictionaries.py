"""`vocabulary.json`: a subword model, any Moses settings, and a fairseq dictionary for each language."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from amortized_nmt.corpus.segmenters import SEGMENTERS, Merges, Segmenter
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.subwords import Moses
from amortized_nmt.settings.values import without_variant
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.tokens import RESERVED_IDS, UNK, Tokens

FORMAT_VERSION = 1
CONTROL_PIECES = ["<s>", "<pad>", "</s>", "<unk>"]
FILLER = re.compile(r"madeupword\d{4,}")  # fairseq pads a dictionary with these
_LONGER_CODES_OF_MOSES = {"mni", "tdt", "yue"}


def write_dictionaries(
    path: Path,
    segmenter: Segmenter,
    moses: Moses | None,
    dictionaries: Mapping[str, list[str]],
    lowercase: bool = False,
    allowed: Mapping[str, list[str]] | None = None,
) -> None:
    """A dictionary lists its pieces from id 4 on. `allowed` has each language's filter of BPE's pieces."""
    codes = _other_codes(dictionaries) if moses else {}
    for language in dictionaries if moses else ():
        code = codes.get(language, without_variant(language))
        if len(code) > 2 and code not in _LONGER_CODES_OF_MOSES:
            log.warning(
                f"warning: Moses has no rules for {language}. If that has a two-letter ISO 639 code, "
                "use the code: for `import`, in --source and --target"
            )
    content = {
        "format_version": FORMAT_VERSION,
        "subwords": {"name": segmenter.file_name, "base64": base64.b64encode(segmenter.model).decode()},
        "moses": moses and moses.model_dump(),
        "dictionaries": dict(sorted(dictionaries.items())),
        **({"lowercase": True} if lowercase and not moses else {}),
        **({"allowed": dict(sorted(allowed.items()))} if allowed else {}),
        **({"moses_codes": codes} if codes else {}),
    }
    write_json(path, content)


def _other_codes(languages: Iterable[str]) -> dict[str, str]:
    """Moses has rules for `en`, and none for `eng`."""
    from amortized_nmt.corpus.languages import short_code  # here, because it is slow to import

    return {each: short_code(each) for each in sorted(languages) if short_code(each) != without_variant(each)}


class DictionaryCodec:
    """Raw text to the ids of one language and back. A piece that the dictionary lacks is UNK."""

    def __init__(self, path: Path, language: str) -> None:
        try:
            content = read_json(path)
            if content["format_version"] != FORMAT_VERSION:
                raise UserError(f"{path} is from a later release: upgrade amortized-nmt")
            subwords, own = content["subwords"], content["dictionaries"][language]
            self.segmenter = SEGMENTERS[subwords["name"]](base64.b64decode(subwords["base64"]))
            self.lowercase, self.allowed = (
                "lowercase" in content,
                content.get("allowed", {}).get(language, []),
            )
            if self.allowed:
                self.segmenter = Merges(self.segmenter.model, self.allowed)
            self.moses = None if content["moses"] is None else Moses(**content["moses"])
        except (ValueError, KeyError, TypeError, RuntimeError):
            raise UserError(f"{path} is damaged, or has no dictionary for {language}") from None
        code = content.get("moses_codes", {}).get(language)
        steps = [subwords, content["moses"], own, *filter(None, [self.lowercase, self.allowed, code])]
        self.checksum = hashlib.sha256(json.dumps(steps).encode()).hexdigest()
        self.pieces = CONTROL_PIECES + own
        self._ids = {
            piece: token for token, piece in enumerate(own, RESERVED_IDS) if not FILLER.fullmatch(piece)
        }
        self._tokeniser = None
        if self.moses:
            from amortized_nmt.corpus.moses import Tokeniser  # here, because it is slow to import

            self._tokeniser = Tokeniser(self.moses, language, code or without_variant(language))
            if not code and _other_codes([language]):
                log.warning(
                    f"warning: {path} is from a release that ran Moses without its rules for {language}, "
                    "which spoils apostrophes. To mend that, learn or import it again"
                )

    def segment(self, line: str) -> list[str]:
        line = line.lower() if self.lowercase else line
        return self.segmenter.split(" ".join(self._tokeniser.words(line)) if self._tokeniser else line)

    def encode(self, line: str) -> Tokens:
        return [self._ids.get(piece, UNK) for piece in self.segment(line)]

    def segment_translation(self, line: str) -> list[str]:
        """A model's own lower-case output has lost the capitals by which Moses split its training text."""
        if not (self._tokeniser and self._tokeniser.settings.lowercase and line.islower()):
            return self.segment(line)
        words = self._tokeniser.words(line)
        pieces = {word: self.segmenter.split(word) for word in words if word.endswith(".")}
        known = {word for word, own in pieces.items() if len(own) == 1 and own[0] in self._ids}
        return self.segmenter.split(" ".join(self._tokeniser.with_stops_apart(words, known)))

    def encode_translation(self, line: str) -> Tokens:
        return [self._ids.get(piece, UNK) for piece in self.segment_translation(line)]

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = (self.pieces[token] for token in tokens)
        text = self.segmenter.join([piece for piece in pieces if piece in self._ids]).replace("\n", " ")
        return self._tokeniser.text(text.split()) if self._tokeniser else text
