"""What is known of a metric's checkpoint once it is on this machine."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

Metric = Literal["bleurt", "comet"]

DESCRIPTIONS = {"bleurt": "config.json", "comet": "hparams.yaml"}
TOKENIZER_FILES = [
    "added_tokens.json",
    "config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spm.model",
    "tokenizer.json",
    "tokenizer_config.json",
]


class Triple(NamedTuple):
    source: str
    translation: str
    reference: str


class Checkpoint(BaseModel):
    metric: Metric
    folder: Path
    weights: Path
    tokenizer: Path
    """The folder of the tokenizer. For COMET it is the encoder's, and has the encoder's config too."""
    revision: str | None
    """The hub's commit, or None for a user's folder."""

    def files(self) -> list[Path]:
        """All that a score depends on."""
        files = {self.weights, self.folder / DESCRIPTIONS[self.metric]}
        files |= {self.tokenizer / name for name in TOKENIZER_FILES}
        return sorted(filter(Path.is_file, files))


class Record(Checkpoint):
    signature: str
    overlay: str
    checksums: dict[Path, str]
