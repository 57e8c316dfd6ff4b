"""COMET's regression on source, translation and reference. This runs in the worker.

The library's `predict` would embed a source and a reference again for every seed, and starts a
Lightning trainer, which takes a SLURM job for distributed training. So its two steps are called directly.
"""

import inspect

import torch
from comet.models import RegressionMetric

from amortized_nmt.corpus.text import chunks
from amortized_nmt.learned.batches import in_batches
from amortized_nmt.learned.layout import read_description
from amortized_nmt.learned.record import DESCRIPTIONS, Checkpoint, Triple
from amortized_nmt.learned.weights import fill, read_weights

_ESTIMATES_AT_ONCE = 512


class Comet:
    def __init__(self, checkpoint: Checkpoint) -> None:
        saved = read_weights(checkpoint.weights)
        known = inspect.signature(RegressionMetric).parameters
        settings = {name: value for name, value in saved["hyper_parameters"].items() if name in known}
        # As in the library's loader, this mark in hparams.yaml overrules what was saved with the weights.
        hparams = read_description(checkpoint.folder / DESCRIPTIONS["comet"])
        if hparams.get("layer_transformation") == "sparsemax_patch":
            settings["layer_transformation"] = "softmax"
        settings.update(
            pretrained_model=str(checkpoint.tokenizer), load_pretrained_weights=False, local_files_only=True
        )
        self.model = RegressionMetric(**settings).eval()
        fill(self.model, saved["state_dict"], checkpoint.weights)

    @torch.inference_mode()
    def score(self, triples: list[Triple]) -> list[float]:
        sentences = list(dict.fromkeys(sentence for triple in triples for sentence in triple))
        row_of = {sentence: row for row, sentence in enumerate(sentences)}
        # `comet-score` strips its lines, and the tokenizer makes a token of a final space.
        embeddings = self._embed([sentence.strip() for sentence in sentences])
        scores = []
        for chunk in chunks(triples, _ESTIMATES_AT_ONCE):
            rows = torch.tensor([[row_of[sentence] for sentence in triple] for triple in chunk])
            # (triples, 3, width)
            source, translation, reference = embeddings[rows].to(self.model.device).unbind(1)
            scores += self.model.estimate(source, translation, reference).score.tolist()
        return scores

    def _embed(self, sentences: list[str]) -> torch.Tensor:
        encoder = self.model.encoder

        def run(batch: list[int]) -> torch.Tensor:
            inputs = encoder.prepare_sample([sentences[index] for index in batch]).to(self.model.device)
            return self.model.get_sentence_embedding(inputs["input_ids"], inputs["attention_mask"])

        tokens = encoder.tokenizer(sentences, truncation=True, max_length=encoder.max_positions)["input_ids"]
        return in_batches(run, [len(ids) for ids in tokens], "sentences")
