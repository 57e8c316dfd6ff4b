"""The language model of the reward: fairseq's `transformer_lm`, trained on one sentence at a time."""

from pathlib import Path
from typing import Any

from fairseq.data import MonolingualDataset, TokenBlockDataset, data_utils
from fairseq.tasks.translation import TranslationConfig
from torch import nn

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import Training
from amortized_nmt.tokens import EOS, PAD
from amortized_nmt.training.launch import launch
from amortized_nmt.training.task import Job, Row, Task


class LanguageTask(Task):
    settings_block = "language_model.training"

    def __init__(self, config: Any, job: Job) -> None:
        super().__init__(TranslationConfig(), job)

    def load_dataset(self, split: str, **_: Any) -> None:
        words = self.target_dictionary
        lines = data_utils.load_indexed_dataset(str(self.job.data / split), words, "mmap")
        blocks = TokenBlockDataset(lines, lines.sizes, None, PAD, EOS, break_mode="eos", include_targets=True)
        self.datasets[split] = MonolingualDataset(
            blocks, blocks.sizes, words, words, shuffle=True, targets=["future"]
        )

    def max_positions(self) -> None:
        return None

    def validate(self, model: nn.Module) -> Row:
        return {"valid_loss": self.validator.loss(self.network_of(model))}

    def merit(self, row: Row) -> tuple[float, ...]:
        return (-row["valid_loss"],)


def train_language_model(
    data: Path,
    valid: Path,
    subwords: Path,
    language: str,
    architecture: Architecture,
    training: Training,
    max_length: int,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
) -> None:
    """It has the decoder of `architecture`, and so no source embeddings to tie."""
    tying = "none" if architecture.tied_embeddings == "none" else "output"
    form = architecture.model_copy(update={"tied_embeddings": tying, "encoder_feed_forward": None})
    unused = BleuForLanguage(language=language, tokenizer="none")
    what = (data, [valid] * 2, subwords, [language] * 2, form, training, unused, max_length, seed)
    launch(Job(*what, state, model, device, checkpoint_minutes, devices, kind="language"), LanguageTask)
