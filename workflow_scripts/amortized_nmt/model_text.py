"""A model folder's description and vocabularies, which need no torch."""

from collections.abc import Iterable
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.tokens import Tokens, length_cap

_SETTINGS_OF_RANKERS = {"form", "deviations"}  # which only q and rl record


class ModelText:
    """How a model reads and writes text. `vocabulary` is that of its target language."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.description = folder, model_folder.read_description(folder)
        path, languages = (
            model_folder.vocabulary_file(folder),
            (self.description.source, self.description.target),
        )
        self.vocabularies = {language: Vocabulary(path, language) for language in dict.fromkeys(languages)}
        self.source_vocabulary, self.vocabulary = (self.vocabularies[language] for language in languages)
        if file_checksum(path) != self.description.subwords_sha256:
            raise self.foreign_vocabulary()

    def foreign_vocabulary(self) -> UserError:
        files = model_folder.vocabulary_file(self.folder), model_folder.weights_file(self.folder)
        return UserError("{} is not the vocabulary of {}".format(*files))

    def encode_sources(self, lines: Iterable[str], name: str, first_line: int = 1) -> list[Tokens]:
        return self.source_vocabulary.encode_up_to(self.description.max_length, lines, name, first_line)

    def encode_translations(self, lines: Iterable[str], name: str, first_line: int = 1) -> list[Tokens]:
        limit = length_cap(self.description.max_length)
        return self.vocabulary.encode_up_to(limit, lines, name, first_line, translations=True)

    def shares_vocabulary(self, other: "ModelText") -> bool:
        """In every language that both have."""
        return all(
            self.vocabularies[language].checksum == other.vocabularies[language].checksum
            for language in self.vocabularies.keys() & other.vocabularies.keys()
        )

    def require_same_vocabulary(self, other: "ModelText") -> None:
        """Token ids, and distributions over them, pass between the two without going through text."""
        if not self.shares_vocabulary(other):
            raise UserError(
                f"{self.folder} and {other.folder} have different vocabularies: they must share one"
            )

    def require_reverse(self, reverse: "ModelText") -> None:
        ours, theirs = self.description, reverse.description
        if (theirs.source, theirs.target) != (ours.target, ours.source):
            raise UserError(
                f"{self.folder} translates {ours.source} to {ours.target}, "
                f"so its reverse model must translate {ours.target} to {ours.source}; "
                f"{reverse.folder} translates {theirs.source} to {theirs.target}"
            )
        self.require_same_vocabulary(reverse)
        for each in (self, reverse):
            if _SETTINGS_OF_RANKERS & each.description.training.get("method", {}).keys():
                log.warning(
                    f"warning: {each.folder} is a q or rl student, whose logits are not log-probabilities. "
                    "Its rewards cannot be compared with a teacher's"
                )
