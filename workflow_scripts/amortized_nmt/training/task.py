"""One training job, and the fairseq task that a method of training extends."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq.tasks.translation import TranslationTask
from torch import Tensor, nn

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.errors import UserError
from amortized_nmt.search.batching import is_out_of_memory
from amortized_nmt.search.devices import DTYPES, choose_device, choose_precision, has_fast_bf16
from amortized_nmt.search.network import Network
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import Optimisation
from amortized_nmt.stored.model_folder import Kind, read_weights
from amortized_nmt.training.adam import FusedAdam
from amortized_nmt.training.attention import attention_for_training
from amortized_nmt.training.collation import DirectEpochs
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.likelihood import packed_likelihood
from amortized_nmt.training.splitting import Batch, PassTooLargeError
from amortized_nmt.training.validation import Validator

Row = dict[str, float]
"""A row of the curves: what one validation found, and the mean loss terms since the last."""


@dataclass(frozen=True)
class Job:
    """From `languages[0]` to `languages[1]`."""

    data: Path
    valid: list[Path]
    subwords: Path
    languages: list[str]
    architecture: Architecture
    training: Optimisation
    bleu: BleuForLanguage
    max_length: int
    seed: int
    state: Path
    model: Path
    device: str = "auto"
    checkpoint_minutes: float = 10
    devices: int = 1
    kind: Kind = "autoregressive"


class Task(TranslationTask):
    """As it stands, maximum likelihood. The forward pass is in bf16 if asked, and weights stay in fp32.

    With several devices, every process makes every call but `validate`, and they must agree.
    """

    new_data_each_epoch = False
    settings_block = "training (or reverse.training or kd.training)"  # what advice on a failure names
    criterion: type[SummedCriterion] | None = None  # None is fairseq's own
    logged_scores: ClassVar = {"valid_bleu": "BLEU", "valid_reward": "reward"}  # where a row has them
    start_from: Path | None = None  # a model folder; None is from scratch

    def __init__(self, config: Any, job: Job) -> None:
        dictionaries = (self.load_dictionary(str(job.data / f"dict.{name}.txt")) for name in job.languages)
        super().__init__(config, *dictionaries)
        self.job, self.device = job, choose_device(job.device)
        fastest = "bf16" if has_fast_bf16(self.device) else "fp32"
        asked = job.training.precision
        self.precision = choose_precision(fastest if asked == "auto" else asked, self.device)
        self.vocabularies = [Vocabulary(job.subwords, language) for language in job.languages]
        self.vocabulary = self.vocabularies[1]
        if (
            job.architecture.tied_embeddings == "all"
            and self.vocabularies[0].pieces != self.vocabulary.pieces
        ):
            raise UserError(
                "tied_embeddings cannot be `all`, since each language has a dictionary of its own"
            )
        self.blank_tokens = self.vocabulary.blank_tokens()
        self.validator = Validator(job.valid, self.vocabularies, job.bleu, job.max_length)

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        model = super().build_model(config)
        if self.start_from:
            model.load_state_dict(read_weights(self.start_from))
        return model

    def build_criterion(self, config: Any) -> Any:
        return self.criterion(self) if self.criterion else super().build_criterion(config)

    def build_optimizer(self, model: nn.Module, **settings: Any) -> torch.optim.Optimizer:
        """`settings` are `lr`, `betas`, `eps` and `weight_decay`. The schedule sets every group's `lr`."""
        return FusedAdam([each for each in model.parameters() if each.requires_grad], **settings)

    def get_batch_iterator(self, *arguments: Any, **options: Any) -> Any:
        epochs = super().get_batch_iterator(*arguments, **options)
        epochs.__class__ = DirectEpochs
        return epochs

    def network_of(self, model: nn.Module, precision: str = "fp32") -> Network:
        """The model as it is now, for our search, without dropout."""
        form, dtype = self.job.architecture, DTYPES[precision]
        return Network(model.state_dict(), form.heads, form.pre_norm, self.blank_tokens, self.device, dtype)

    def prepare_epoch(self, epoch: int, model: nn.Module) -> None:
        """With `new_data_each_epoch`, set `datasets["train"]`. A resumed epoch is prepared again."""

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        """Sees the whole of an update, before its rows are dealt to the devices."""

    @contextmanager
    def in_precision(self, cache: bool = True) -> Iterator[None]:
        """For a forward pass. A CUDA graph must not use autocast's `cache` of converted weights."""
        precision = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache)
        with precision, attention_for_training(self.device):
            yield

    def train_step(self, sample: Batch, model: Any, criterion: Any, *arguments: Any, **options: Any) -> Any:
        """A pass on a processor. `GpuTrainer` makes its own."""

        def criterion_in_precision(model: Any, sample: Batch) -> Any:
            with self.in_precision():
                if self.criterion is None:
                    return packed_likelihood(criterion, model, sample)
                return criterion(model, sample)

        try:
            return super().train_step(sample, model, criterion_in_precision, *arguments, **options)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the failed pass's tensors alive.
        raise PassTooLargeError(sample)

    def loss_terms(self, logged: Mapping[str, Any]) -> Row:
        """An update's columns of the curves, as means over its tokens."""
        if self.criterion:
            return self.criterion.curve_terms(logged)
        return {"train_loss": float(logged["loss"]) * math.log(2)}  # fairseq logs bits

    def after_update(self, terms: Row) -> None:
        """React to an update's `loss_terms`, which are the same on every device."""

    def needs_validation(self, updates: int) -> bool:
        """Whether to validate now, besides when the settings say so."""
        return False

    def validate(self, model: nn.Module) -> Row:
        network = self.network_of(model)
        return self.validator.scores(network, self.validator.translate(network))

    def review(self, row: Row) -> None:
        """React to a validation, and add any columns to its row."""

    def merit(self, row: Row) -> tuple[float, ...]:
        """The first row with the highest is kept. Among rows of equal BLEU, such as 0, the lowest loss."""
        return row["valid_bleu"], -row["valid_loss"]

    def conclude(self, kept: Row) -> None:
        """Say anything that a user must know about the row that was kept."""

    def inference_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return model.state_dict()

    def method_settings(self) -> dict[str, Any]:
        """What the model's description records besides `job.training`."""
        return {}

    def resume_state(self) -> dict[str, Any]:
        """What a checkpoint must hold besides the model and the optimiser: tensors and plain values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """The inverse of `resume_state`."""
