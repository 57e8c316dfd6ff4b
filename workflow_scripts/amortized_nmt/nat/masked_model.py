"""`nat`: fairseq's conditional masked language model.

A target of n tokens has between 1 and n of them masked, uniformly, and the loss is fairseq's `nat_loss`:

    MLM = mean over masked tokens of the label-smoothed −log p(y_t | x, the rest)
        + length_weight · mean over sentences of −log p(n | x).

Here the means are over a whole update, however it is dealt into passes and devices, and on a processor only
masked positions go through the output layer.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.search.refinement import ENDS, LONGEST, first_pass_scores, refine
from amortized_nmt.settings.nat import MaskedTraining
from amortized_nmt.tokens import BOS, EOS, MASK, PAD
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.output_loss import output_loss
from amortized_nmt.training.padded import stack_states
from amortized_nmt.training.task import Batch, Job, Row, Task


class UpdateSize(NamedTuple):
    sentences: int
    tokens: int
    masked: int


def draw_mask(targets: Tensor, generator: numpy.random.Generator) -> Tensor:
    words = (targets != PAD) & (targets != EOS)
    keys = torch.from_numpy(generator.random(targets.shape)).masked_fill(~words, 2)
    counts = torch.from_numpy(generator.random(len(targets))) * words.sum(dim=1)
    return (keys.argsort(dim=1).argsort(dim=1) <= counts[:, None]) & words


def masked_states(
    model: Any, encoded: Any, canvas: Tensor, masked: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """(masked positions, width), and their places: each index by the mask itself would wait for a GPU."""
    places = masked.nonzero(as_tuple=True)
    features, _ = model.decoder.extract_features(canvas.masked_fill(masked, MASK), encoder_out=encoded)
    return features[places], places


def length_logits(model: Any, encoded: Any) -> Tensor:
    """(sentences, 256). A length counts BOS and EOS."""
    return model.decoder.forward_length(normalize=False, encoder_out=encoded).float()


def masked_losses(model: Any, batch: Batch, label_smoothing: float) -> tuple[Tensor, Tensor]:
    """This batch's shares of the update's two means: over masked tokens, and over lengths."""
    size, sources = UpdateSize(*batch["update_size"]), batch["net_input"]
    encoded = model.encoder(sources["src_tokens"], src_lengths=sources["src_lengths"])
    targets, masked = (
        functional.pad(batch["target"], (1, 0), value=BOS),
        functional.pad(batch["mask"], (1, 0)),
    )
    states, places = masked_states(model, encoded, targets, masked)
    logits = model.decoder.output_layer(states).float()
    tokens = functional.cross_entropy(
        logits, targets[places], reduction="sum", label_smoothing=label_smoothing
    )
    wanted = (targets != PAD).sum(dim=1).clamp(max=LONGEST + ENDS)
    lengths = functional.cross_entropy(length_logits(model, encoded), wanted, reduction="sum")
    return tokens / size.masked, lengths / size.sentences


class MaskedLoss(SummedCriterion):
    terms: ClassVar[tuple[str, ...]] = ("masked_loss", "length_loss")
    padding: ClassVar[Mapping[str, float]] = {"sources": PAD, "target": PAD, "mask": False}

    def tensors(self, batch: Batch) -> dict[str, Tensor]:
        size = UpdateSize(*batch["update_size"])
        return {
            "sources": batch["net_input"]["src_tokens"],
            "target": batch["target"],
            "mask": batch["mask"],
            # Each term is a mean, times the tokens that the trainer divides by.
            "token_weight": torch.tensor(size.tokens / size.masked),
            "sentence_weight": torch.tensor(size.tokens / size.sentences),
        }

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        sources, target, masked = tensors["sources"], tensors["target"], tensors["mask"]
        encoded, real = stack_states(model.encoder, sources, causal=False), (sources != PAD)[..., None]
        canvas = functional.pad(target.masked_fill(masked, MASK), (1, 0), value=BOS)
        states = stack_states(model.decoder, canvas, causal=False, context=(encoded, sources))[:, 1:]
        weight = model.decoder.output_projection.weight
        # torch spreads the smoothing over all words, and `output_loss` over all but the target.
        smoothing = self.task.job.training.label_smoothing * (1 - 1 / len(weight))
        tokens, _ = output_loss(states.flatten(0, 1), weight, target.flatten(), smoothing, masked.flatten())
        pooled = (encoded * real).sum(dim=1) / real.sum(dim=1).clamp(min=1)
        logits = functional.linear(pooled, model.decoder.embed_length.weight).float()
        wanted = (canvas != PAD).sum(dim=1).clamp(max=LONGEST + ENDS)
        # A row of padding has only its BOS.
        lengths = functional.cross_entropy(logits, wanted, ignore_index=1, reduction="sum")
        tokens, lengths = tokens * tensors["token_weight"], lengths * tensors["sentence_weight"]
        loss = tokens + self.task.masked_training.length_weight * lengths
        return loss, {"masked_loss": tokens, "length_loss": lengths}

    def forward(self, model: Any, batch: Batch) -> Any:
        loss, terms = self.means(model, batch)
        tokens = UpdateSize(*batch["update_size"]).tokens  # the trainer divides by them
        return self.outcome(
            loss * tokens, batch["target"], **{name: term * tokens for name, term in terms.items()}
        )

    def means(self, model: Any, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        tokens, lengths = masked_losses(model, batch, self.task.job.training.label_smoothing)
        loss = tokens + self.task.masked_training.length_weight * lengths
        return loss, {"masked_loss": tokens, "length_loss": lengths}


class MaskedTask(Task):
    settings_block = "nat.training"
    criterion = MaskedLoss

    def __init__(self, config: Any, job: Job, masked_training: MaskedTraining) -> None:
        config.left_pad_source = False
        super().__init__(config, job)
        self.masked_training = masked_training

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        generator = numpy.random.default_rng([self.job.seed, update])
        for batch in batches:
            batch["mask"] = draw_mask(batch["target"], generator)
        size = (
            sum(len(batch["target"]) for batch in batches),
            sum(int((batch["target"] != PAD).sum()) for batch in batches),
            sum(int(batch["mask"].sum()) for batch in batches),
        )
        for batch in batches:
            batch["update_size"] = size

    def validate(self, model: nn.Module) -> Row:
        """With one length a sentence, as other models are validated with a beam of one."""
        network, validator = self.network_of(model), self.validator
        outputs = refine(network, validator.sources, self.masked_training.validation_passes)
        likelihood = sum(first_pass_scores(network, validator.sources, validator.targets))
        return {
            "valid_loss": -likelihood / max(1, sum(map(len, validator.targets))),
            "valid_bleu": validator.bleu([each.candidates[0].tokens for each in outputs]),
        }

    def method_settings(self) -> dict[str, Any]:
        return self.masked_training.model_dump()
