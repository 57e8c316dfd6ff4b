"""The language model's term of the reward, log p_lm(y), for translations in the forward model's token ids."""

from collections.abc import Sequence
from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.models import Model
from amortized_nmt.search.scoring import forced_scores, step_scores
from amortized_nmt.tokens import Candidate, Tokens


class LanguageTerm:
    """A model with a vocabulary of its own reads each translation as text."""

    def __init__(self, folder: Path, forward: Model, weight: float = 0) -> None:
        self.model = Model(folder, forward.device.type, forward.precision, any_kind=True)
        if (self.model.description.kind, self.model.description.target) != (
            "language",
            forward.description.target,
        ):
            raise UserError(f"{folder} is not a language model of {forward.description.target}")
        self.forward, self.weight = forward, weight
        self.reads_ids = forward.shares_vocabulary(self.model)

    def scores(self, translations: Sequence[Tokens]) -> list[float]:
        """Without the weight."""
        if not self.reads_ids:
            translations = [
                self.model.vocabulary.encode_translation(self.forward.vocabulary.decode(each))
                for each in translations
            ]
        self._require_positions(translations)
        return forced_scores(self.model.network, [[]] * len(translations), translations)

    def weighted_steps(self, translations: Sequence[Tokens]) -> list[list[float]]:
        """One for each token and EOS. Through text, all of a translation's score comes at its end."""
        if self.reads_ids:
            self._require_positions(translations)
            steps = step_scores(self.model.network, [[]] * len(translations), translations)
        else:
            totals = zip(translations, self.scores(translations), strict=True)
            steps = [[*[0.0] * len(tokens), total] for tokens, total in totals]
        return [[self.weight * step for step in own] for own in steps]

    def added_to(self, lists: list[list[Candidate]]) -> list[list[Candidate]]:
        scores = iter(self.scores([each.tokens for candidates in lists for each in candidates]))
        return [[each._replace(language=next(scores)) for each in candidates] for candidates in lists]

    def _require_positions(self, translations: Sequence[Tokens]) -> None:
        longest = max(map(len, translations), default=0)
        if longest >= (self.model.description.architecture.get("learned_positions") or longest + 1):
            raise UserError(
                f"a translation has {longest:,} subwords, more than {self.model.folder} has "
                "learned positions: lower cleaning.max_length"
            )


def language_term(teachers: Sequence[Path], forward: Model, weight: float = 0) -> LanguageTerm | None:
    """`teachers` is the forward model, the reverse one and, if the reward has one, the language model."""
    return LanguageTerm(teachers[2], forward, weight) if len(teachers) > 2 else None
