"""Score a model in training on the validation set, with the search that will later run it."""

from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.tokens import Tokens


class Validator:
    def __init__(
        self, texts: list[Path], vocabularies: list[Vocabulary], bleu: BleuForLanguage, max_length: int
    ) -> None:
        self.vocabulary = vocabularies[1]
        self.sources, self.targets = (
            vocabulary.encode_up_to(max_length, read_lines(path), str(path))
            for path, vocabulary in zip(texts, vocabularies, strict=True)
        )
        self.metric = bleu_metric(bleu, list(read_lines(texts[1])))

    def translate(self, network: Network) -> list[Tokens]:
        return [output.tokens for output in greedy(network, self.sources)]

    def scores(self, network: Network, outputs: list[Tokens]) -> dict[str, float]:
        """The references' negative log-likelihood in nats a token, and the BLEU of `outputs`."""
        return {"valid_loss": self.loss(network), "valid_bleu": self.bleu(outputs)}

    def loss(self, network: Network) -> float:
        likelihood = sum(forced_scores(network, self.sources, self.targets))
        return -likelihood / sum(len(target) + 1 for target in self.targets)

    def bleu(self, outputs: list[Tokens]) -> float:
        return self.metric.corpus_score(list(map(self.vocabulary.decode, outputs)), None).score
