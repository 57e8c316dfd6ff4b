"""A model folder, opened for use: its network on a device, and its vocabulary."""

from collections.abc import Iterable
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.errors import UserError
from amortized_nmt.search.devices import DTYPES, choose_device, choose_precision
from amortized_nmt.search.network import Network
from amortized_nmt.stored import model_folder
from amortized_nmt.tokens import Tokens, length_cap


class Model:
    def __init__(
        self, folder: Path, device: str = "auto", precision: str = "fp32", any_kind: bool = False
    ) -> None:
        """Without `any_kind`, it must be able to score and search from left to right."""
        chosen_device = choose_device(device)
        self.folder = folder
        self.precision = choose_precision(precision, chosen_device)
        self.description = model_folder.read_description(folder)
        self.refines = self.description.kind == "cmlm"
        if self.refines and not any_kind:
            raise UserError(f"{folder} is non-autoregressive, so it cannot give rewards or rerank")
        self.vocabulary = Vocabulary(folder / model_folder.SUBWORDS)
        weights = model_folder.read_weights(folder)
        if not all(
            weight.isfinite().all() for weight in weights.values()
        ):  # not every NaN would reach a score
            raise UserError(f"{folder / model_folder.WEIGHTS} is damaged: its weights are not finite")
        try:
            self.network = Network(
                weights,
                self.description.architecture["heads"],
                self.description.architecture["pre_norm"],
                self.description.blank_tokens,
                chosen_device,
                DTYPES[self.precision],
            )
        except (KeyError, IndexError) as error:
            raise UserError(f"{folder}: its weights do not fit {model_folder.DESCRIPTION}: {error}") from None
        if self.refines != (self.network.length_head is not None):
            raise UserError(f"{folder}: its weights are not of the kind that {model_folder.DESCRIPTION} says")
        if (
            self.vocabulary.checksum != self.description.subwords_sha256
            or len(self.vocabulary) != self.network.vocabulary_size
        ):
            raise UserError(
                f"{folder / model_folder.SUBWORDS} is not the vocabulary of {folder / model_folder.WEIGHTS}"
            )

    def encode_sources(self, lines: Iterable[str], name: str, first_line: int = 1) -> list[Tokens]:
        return self.vocabulary.encode_up_to(self.description.max_length, lines, name, first_line)

    def encode_translations(self, lines: Iterable[str], name: str, first_line: int = 1) -> list[Tokens]:
        return self.vocabulary.encode_up_to(length_cap(self.description.max_length), lines, name, first_line)

    def open_reverse(self, folder: Path) -> "Model":
        """The model that translates back, on the same device and in the same precision."""
        reverse = Model(folder, self.network.device.type, self.precision)
        ours, theirs = self.description, reverse.description
        if (theirs.source, theirs.target) != (ours.target, ours.source):
            raise UserError(
                f"{self.folder} translates {ours.source} to {ours.target}, "
                f"so its reverse model must translate {ours.target} to {ours.source}; "
                f"{folder} translates {theirs.source} to {theirs.target}"
            )
        self.require_same_vocabulary(reverse)
        return reverse

    def require_same_vocabulary(self, other: "Model") -> None:
        """Token ids, and distributions over them, pass between the two without going through text."""
        if other.vocabulary.checksum != self.vocabulary.checksum:
            raise UserError(
                f"{self.folder} and {other.folder} have different vocabularies: they must share one"
            )
