"""BLEURT-20 and its distilled forms, through the PyTorch port. This runs in the worker."""

import torch
from bleurt_pytorch import BleurtConfig, BleurtForSequenceClassification
from bleurt_pytorch.bleurt.tokenization_bleurt_sp import BleurtSPTokenizer

from amortized_nmt.learned.batches import in_batches
from amortized_nmt.learned.record import Checkpoint, Triple
from amortized_nmt.learned.weights import fill, read_weights

MAX_TOKENS = 512


class Bleurt:
    def __init__(self, checkpoint: Checkpoint) -> None:
        # To Google's BLEURT, "[SEP]" in a sentence is text like any other.
        self.tokenizer = BleurtSPTokenizer.from_pretrained(checkpoint.tokenizer, split_special_tokens=True)
        self.model = BleurtForSequenceClassification(BleurtConfig.from_pretrained(checkpoint.folder)).eval()
        fill(self.model, read_weights(checkpoint.weights), checkpoint.weights)

    @torch.inference_mode()
    def score(self, triples: list[Triple]) -> list[float]:
        encoded = self.tokenizer(
            [triple.reference for triple in triples],
            [triple.translation for triple in triples],
            truncation="longest_first",
            max_length=min(MAX_TOKENS, self.model.config.max_position_embeddings),
            return_token_type_ids=True,
        )

        def run(batch: list[int]) -> torch.Tensor:
            rows = {name: [column[index] for index in batch] for name, column in encoded.items()}
            padded = self.tokenizer.pad(rows, padding_side="right", return_tensors="pt")
            return self.model(**padded.to(self.model.device)).logits[:, 0]

        return in_batches(run, [len(ids) for ids in encoded["input_ids"]], "translations").tolist()
