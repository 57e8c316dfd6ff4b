"""Drive fairseq's trainer: validate after each epoch, keep the best BLEU, stop early, resume.

`fairseq-train`'s own loop forgets its patience on a restart, and skips a batch that runs out of memory.
"""

import math
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq.data.iterators import GroupedIterator
from fairseq.trainer import Trainer
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.progress import Progress, log
from amortized_nmt.search.batching import is_out_of_memory
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.training import distributed
from amortized_nmt.training.signals import REQUESTS
from amortized_nmt.training.splitting import take_rows, update_within_memory
from amortized_nmt.training.task import Batch, Row, Task


@dataclass
class History:
    """What a checkpoint holds besides fairseq's state and the task's. One file, so they never disagree."""

    curves: list[Row] = field(default_factory=list)
    best: int = 0  # a row of the curves
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0
    epoch: int = 1
    loss_sums: Row = field(default_factory=dict)  # since the last validation
    tokens: float = 0
    pass_limit: int = sys.maxsize  # in padded tokens; it falls when a pass runs out of memory
    attempts: list[tuple[str, str]] = field(default_factory=list)  # each one's kind of device, and precision


class TrainingLoop:
    def __init__(self, trainer: Trainer, checkpoint: Path) -> None:
        self.trainer, self.checkpoint = trainer, checkpoint
        self.task: Task = trainer.task
        self.settings = self.task.job.training
        trainer.save_checkpoint = _raise_again
        saved = trainer.load_checkpoint(str(checkpoint))
        self.history = History(**saved["history"]) if saved else History()
        self._epochs: Any = None
        self._resumed_place = saved["train_iterator"] if saved and saved["within_epoch"] else None
        if saved:
            self.task.restore(saved["task"])
            log.info(f"resuming at update {trainer.get_num_updates():,}")
        self._note_attempt()
        trainer.lr_step(self.history.epoch)
        self._saved_at = time.monotonic()
        self._started = self._saved_at - self.history.seconds
        self._progress = Progress(
            "updates", self.settings.max_updates, trainer.get_num_updates(), interval=60
        )

    def run(self) -> History:
        while not self._is_finished():
            self._train_epoch()
        return self.history

    def _note_attempt(self) -> None:
        attempts, now = self.history.attempts, (self.task.device.type, self.task.precision)
        if attempts and self._is_finished():
            return
        if attempts and attempts[-1] != now:
            log.warning(
                f"warning: trained so far on {' in '.join(attempts[-1])}, and now on {' in '.join(now)}"
            )
            if attempts[-1][0] != now[0] and self._resumed_place:
                log.warning("warning: this device forms other batches, so the epoch starts again")
                self._resumed_place = None
        attempts.append(now)

    def _is_finished(self) -> bool:
        curves = self.history.curves
        out_of_patience = len(curves) - 1 - self.history.best >= self.settings.patience
        return bool(curves) and (out_of_patience or curves[-1]["updates"] >= self.settings.max_updates)

    def _train_epoch(self) -> None:
        epoch, task = self.history.epoch, self.task
        task.prepare_epoch(epoch, self.trainer.get_model())
        if self._epochs is None or task.new_data_each_epoch:
            # Every process reads every batch, so an update does not depend on the number of devices.
            self._epochs = self.trainer.get_train_iterator(
                epoch,
                load_dataset=not task.new_data_each_epoch,
                shard_batch_itr=False,
                disable_iterator_cache=True,
            )
        if self._resumed_place:
            self._epochs.load_state_dict(self._resumed_place)
            self._resumed_place = None
        updates = GroupedIterator(self._epochs.next_epoch_itr(shuffle=True), self.settings.passes)
        self.trainer.begin_epoch(epoch)
        for batches in updates:
            self._update(batches)
            done, within_epoch = self.trainer.get_num_updates(), updates.has_next()
            last, every = self.settings.max_updates, self.settings.validate_updates
            validates = not within_epoch or done >= last or done % (every or last) == 0
            validates |= task.needs_validation(done)
            if validates:
                self._validate()
            # Within a round, the rate would count all the time that made it, and only some of its updates.
            if not (within_epoch and task.new_data_each_epoch):
                self._progress.advance(done - self._progress.done)
            self.history.epoch += not within_epoch
            asked, stops = REQUESTS.save, REQUESTS.stop  # read once: a signal may come during the save
            if asked or validates or time.monotonic() - self._saved_at > 60 * task.job.checkpoint_minutes:
                self._save(within_epoch)
            if asked:
                REQUESTS.save = REQUESTS.stop
                log.info(f"saved update {done:,} on a signal")
            if self._is_finished():
                return
            if asked and stops and distributed.rank() == 0:  # the other processes fall with the first
                raise ExpectedError(
                    f"told to stop after update {done:,}. Another attempt will go on from there"
                )

    def _update(self, batches: list[Batch]) -> None:
        self.task.prepare_update(batches, self.trainer.get_num_updates(), self.trainer.get_model())
        if self.task.device.type == "cpu":  # what fairseq runs and ignores in a process with no share
            self.trainer.reset_dummy_batch(take_rows(batches[0], slice(1)))
        try:
            share = distributed.own_share(batches)
            logged, limit = update_within_memory(self.trainer, share, self.history.pass_limit)
            self.history.pass_limit = distributed.least(limit, self.task.device)
        except FloatingPointError:
            logged = {"loss": math.nan}
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise ExpectedError(
                    "the model, its gradients and the optimiser's state do not fit in memory: "
                    "use a smaller model or a larger device"
                ) from None
            raise
        if not math.isfinite(logged["loss"]):
            kept = f"The last good checkpoint is {self.checkpoint}. " if self.checkpoint.exists() else ""
            raise ExpectedError(
                f"the loss or its gradient turned NaN after update {self.trainer.get_num_updates():,}. "
                f"{kept}Try a lower learning_rate or more warmup_updates in {self.task.settings_block}"
            )
        sums, tokens = self.history.loss_sums, float(logged["sample_size"])
        terms = self.task.loss_terms(logged)
        self.task.after_update(terms)
        for name, mean in terms.items():
            sums[name] = sums.get(name, 0) + mean * tokens
        self.history.tokens += tokens

    def _validate(self) -> None:
        history, task, model = self.history, self.task, self.trainer.get_model()
        row = {
            "epoch": history.epoch,
            "updates": self.trainer.get_num_updates(),
            "learning_rate": self.trainer.get_lr(),
            **{name: total / history.tokens for name, total in history.loss_sums.items()},
            **distributed.from_first(lambda: task.validate(model)),
        }
        task.review(row)
        history.curves.append(row | {"seconds": time.monotonic() - self._started})
        history.loss_sums, history.tokens = {}, 0
        best = history.curves[history.best]
        # The first update has a learning rate of 0, so a student is still its starting point after it.
        is_the_start = task.start_from and best["updates"] == 1
        if len(history.curves) == 1 or is_the_start or task.merit(row) > task.merit(best):
            history.best, history.best_weights = (
                len(history.curves) - 1,
                _copy_to_cpu(task.inference_weights(model)),
            )
        shown = task.logged_scores if "valid_bleu" in row else {"valid_loss": "loss"}
        scores = ", ".join(f"{name} {row[column]:.2f}" for column, name in shown.items() if column in row)
        log.info(
            f"epoch {row['epoch']}, update {row['updates']:,}: loss {row['train_loss']:.2f}, "
            f"validation {scores} (keeping update {history.curves[history.best]['updates']:,})"
        )

    def _save(self, within_epoch: bool) -> None:
        self._saved_at = time.monotonic()
        self.history.seconds = self._saved_at - self._started
        if distributed.rank() > 0:
            return
        self.trainer.consolidate_optimizer()
        state = self.trainer.state_dict()
        state["extra_state"] |= {
            "train_iterator": self._epochs.state_dict(),
            "within_epoch": within_epoch,
            "history": vars(self.history),
            "task": self.task.resume_state(),
        }
        # Not `trainer.save_checkpoint`, which can log a failed write and carry on.
        with publishing(self.checkpoint) as draft, draft.open("wb") as file:
            torch.save(state, file)


def _raise_again(*_: object) -> None:
    """The trainer saves only on an error, then starts a detector that a current torch breaks."""
    raise


def _copy_to_cpu(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tied weights stay one tensor, and so are stored once."""
    copies = {tensor.data_ptr(): tensor.detach().to("cpu", copy=True) for tensor in weights.values()}
    for name, tensor in weights.items():
        if name.endswith("._float_tensor"):  # fairseq's marker of a dtype, which holds uninitialised memory
            copies[tensor.data_ptr()].zero_()
    return {name: copies[tensor.data_ptr()] for name, tensor in weights.items()}
