"""A model folder, opened for use: its network on a device."""

from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.model_text import ModelText
from amortized_nmt.process import leaving_no_gaps
from amortized_nmt.search.devices import DTYPES, choose_device, choose_precision
from amortized_nmt.search.network import Network
from amortized_nmt.stored import model_folder
from amortized_nmt.tokens import length_cap

_KINDS = {"cmlm": "non-autoregressive", "language": "a language model", "ctranslate2": "an export"}


class Model(ModelText):
    @leaving_no_gaps()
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
