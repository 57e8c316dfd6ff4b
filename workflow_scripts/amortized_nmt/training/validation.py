"""Score a model in training on the validation set, with the search that will later run it."""

from pathlib import Path

import torch
from torch import nn

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.schema import Architecture, BleuForLanguage


class Validator:
    def __init__(
        self,
        texts: list[Path],
        vocabulary: Vocabulary,
        architecture: Architecture,
        bleu: BleuForLanguage,
        max_length: int,
        device: torch.device,
    ) -> None:
        self.vocabulary, self.architecture, self.device = vocabulary, architecture, device
        self.sources, self.targets = (
            vocabulary.encode_up_to(max_length, read_lines(path), str(path)) for path in texts
        )
        self.blank_tokens = vocabulary.blank_tokens()
        self.metric = bleu_metric(bleu, list(read_lines(texts[1])))

    def __call__(self, model: nn.Module) -> dict[str, float]:
        """Greedy BLEU, and the references' negative log-likelihood in nats a token. Both in fp32."""
        heads, pre_norm = self.architecture.heads, self.architecture.pre_norm
        network = Network(model.state_dict(), heads, pre_norm, self.blank_tokens, self.device)
        translations = [self.vocabulary.decode(output.tokens) for output in greedy(network, self.sources)]
        likelihood = sum(forced_scores(network, self.sources, self.targets))
        return {
            "valid_loss": -likelihood / sum(len(target) + 1 for target in self.targets),
            "valid_bleu": self.metric.corpus_score(translations, None).score,
        }
