"""A model folder, opened for use: its vocabularies, and its network on a device."""

from collections.abc import Iterable
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.errors import UserError
from amortized_nmt.search.devices import DTYPES, choose_device, choose_precision
from amortized_nmt.search.network import Network
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.tokens import Tokens, length_cap

_KINDS = {"cmlm": "non-autoregressive", "language": "a language model", "ctranslate2": "an export"}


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
        return self.vocabulary.encode_up_to(length_cap(self.description.max_length), lines, name, first_line)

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


class Model(ModelText):
    def __init__(
        self, folder: Path, device: str = "auto", precision: str = "fp32", any_kind: bool = False
    ) -> None:
        """Without `any_kind`, it must be able to score and search from left to right."""
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        super().__init__(folder)
        kind = self.description.kind
        self.refines = kind == "cmlm"
        if kind == "ctranslate2" or (kind != "autoregressive" and not any_kind):
            raise UserError(f"{folder} is {_KINDS.get(kind, kind)}, so it cannot give rewards or rerank")
        weights = model_folder.read_weights(folder)
        # Not every NaN would reach a score.
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise UserError(f"{folder / model_folder.WEIGHTS} is damaged: its weights are not finite")
        try:
            self.network = Network(
                weights,
                self.description.architecture["heads"],
                self.description.architecture["pre_norm"],
                self.description.blank_tokens,
                self.device,
                DTYPES[self.precision],
            )
        except (KeyError, IndexError) as error:
            raise UserError(f"{folder}: its weights do not fit {model_folder.DESCRIPTION}: {error}") from None
        has = self.network.length_head is not None, not self.network.encoder_layers
        if has != (self.refines, kind == "language"):
            raise UserError(f"{folder}: its weights are not of the kind that {model_folder.DESCRIPTION} says")
        rows = len(self.network.source_embeddings), self.network.vocabulary_size
        if rows != (len(self.source_vocabulary), len(self.vocabulary)):
            raise self.foreign_vocabulary()

    def open_reverse(self, folder: Path) -> "Model":
        """The model that translates back, on the same device and in the same precision."""
        reverse = Model(folder, self.device.type, self.precision)
        self.require_reverse(reverse)
        # Learned positions end. Each model must be able to read what the other can.
        longest = length_cap(self.description.max_length)
        if (
            positions := reverse.description.architecture.get("learned_positions") or longest + 2
        ) < longest + 2:
            raise UserError(
                f"{folder} has {positions} learned positions, and {self.folder} can write {longest} "
                "subwords: import that one with a lower --max-length"
            )
        return reverse
