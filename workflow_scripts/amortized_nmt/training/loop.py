"""Drive fairseq's trainer: validate after each epoch, keep the best BLEU, stop early, resume.

`fairseq-train`'s own loop forgets its patience on a restart, and skips a batch that runs out of memory.
"""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq.data.iterators import GroupedIterator
from fairseq.trainer import Trainer
from torch import Tensor, nn

from amortized_nmt.errors import ExpectedError
from amortized_nmt.progress import Progress, log
from amortized_nmt.search.batching import is_out_of_memory
from amortized_nmt.settings.schema import Training
from amortized_nmt.stored.atomic import publishing

_OUT_OF_MEMORY = "a training batch does not fit in memory: lower training.pass_tokens"


@dataclass
class History:
    """What a checkpoint holds besides fairseq's state. One file, so the two never disagree."""

    curves: list[dict[str, float]] = field(default_factory=list)  # a row for each validation
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0
    epoch_loss: float = 0
    epoch_tokens: int = 0

    @property
    def best(self) -> int:
        """The first row with the highest BLEU. Among rows of equal BLEU, such as 0, the lowest loss."""
        keys = [(row["valid_bleu"], -row["valid_loss"]) for row in self.curves]
        return keys.index(max(keys))

    def is_finished(self, settings: Training) -> bool:
        if not self.curves:
            return False
        out_of_patience = len(self.curves) - 1 - self.best >= settings.patience
        return out_of_patience or self.curves[-1]["updates"] >= settings.max_updates


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        validate: Callable[[nn.Module], dict[str, float]],
        settings: Training,
        checkpoint: Path,
        checkpoint_minutes: float,
    ) -> None:
        self.trainer, self.validate, self.settings = trainer, validate, settings
        self.checkpoint, self.checkpoint_seconds = checkpoint, 60 * checkpoint_minutes
        trainer.save_checkpoint = _stop_at_nan
        saved = trainer.load_checkpoint(str(checkpoint))
        self.history = History(**saved["history"]) if saved else History()
        self.epochs = trainer.get_train_iterator(epoch=saved["train_iterator"]["epoch"] if saved else 1)
        if saved:
            self.epochs.load_state_dict(saved["train_iterator"])
            log.info(f"resuming at update {trainer.get_num_updates():,}")
        trainer.lr_step(self.epochs.epoch)
        self._saved_at = time.monotonic()
        self._started = self._saved_at - self.history.seconds
        self._progress = Progress("updates", settings.max_updates, trainer.get_num_updates(), interval=60)

    def run(self) -> History:
        while not self.history.is_finished(self.settings):
            self._train_epoch()
            self._validate()
            self._save()
        return self.history

    def _train_epoch(self) -> None:
        updates = GroupedIterator(self.epochs.next_epoch_itr(shuffle=True), self.settings.passes)
        self.trainer.begin_epoch(self.epochs.epoch)
        for batches in updates:
            self._update(batches)
            if self.trainer.get_num_updates() >= self.settings.max_updates:
                return
            # The epoch's last update is saved after its validation, or a resumed run would skip that.
            if updates.has_next() and time.monotonic() - self._saved_at > self.checkpoint_seconds:
                self._save()

    def _update(self, batches: list[dict[str, Any]]) -> None:
        try:
            outcome = self.trainer.train_step(batches, raise_oom=True)
        except FloatingPointError:
            outcome = {"loss": math.nan}
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise ExpectedError(_OUT_OF_MEMORY) from None
            raise
        if not math.isfinite(outcome["loss"]):
            kept = f"The last good checkpoint is {self.checkpoint}. " if self.checkpoint.exists() else ""
            raise ExpectedError(
                f"the loss or its gradient turned NaN after update {self.trainer.get_num_updates():,}. "
                f"{kept}Try a lower training.learning_rate or more training.warmup_updates"
            )
        tokens = sum(batch["ntokens"] for batch in batches)
        self.history.epoch_loss += float(outcome["loss"]) * math.log(2) * tokens  # fairseq logs bits
        self.history.epoch_tokens += tokens
        self._progress.advance()

    def _validate(self) -> None:
        history, model = self.history, self.trainer.get_model()
        row = {
            "epoch": self.epochs.epoch,
            "updates": self.trainer.get_num_updates(),
            "learning_rate": self.trainer.get_lr(),
            "train_loss": history.epoch_loss / history.epoch_tokens,
            **self.validate(model),
            "seconds": time.monotonic() - self._started,
        }
        history.curves.append(row)
        history.epoch_loss, history.epoch_tokens = 0, 0
        if history.best == len(history.curves) - 1:
            history.best_weights = _copy_to_cpu(model.state_dict())
        log.info(
            f"epoch {row['epoch']}, update {row['updates']:,}: loss {row['train_loss']:.2f}, "
            f"validation BLEU {row['valid_bleu']:.2f} (best {history.curves[history.best]['valid_bleu']:.2f})"
        )

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        self.history.seconds = self._saved_at - self._started
        self.trainer.consolidate_optimizer()
        state = self.trainer.state_dict()
        state["extra_state"] |= {"train_iterator": self.epochs.state_dict(), "history": asdict(self.history)}
        # Not `trainer.save_checkpoint`, which can log a failed write and carry on.
        with publishing(self.checkpoint) as draft, draft.open("wb") as file:
            torch.save(state, file)


def _stop_at_nan(*_: object) -> None:
    """The trainer saves by itself only after a NaN, then starts a detector that a current torch breaks."""
    raise FloatingPointError


def _copy_to_cpu(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tied weights stay one tensor, and so are stored once."""
    copies = {tensor.data_ptr(): tensor.detach().to("cpu", copy=True) for tensor in weights.values()}
    for name, tensor in weights.items():
        if name.endswith("._float_tensor"):  # fairseq's marker of a dtype, which holds uninitialised memory
            copies[tensor.data_ptr()].zero_()
    return {name: copies[tensor.data_ptr()] for name, tensor in weights.items()}
