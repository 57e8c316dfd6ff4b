"""Choose on reward without being fooled by it."""

from collections.abc import Mapping


def guarded_merit(scores: Mapping[str, float]) -> tuple[float, ...]:
    """The best validation reward among those with at least `beam`'s BLEU, and failing that the best BLEU."""
    bleu, reward = scores["valid_bleu"], scores["valid_reward"]
    return (1, reward, bleu) if bleu >= scores["beam_bleu"] else (0, bleu, reward)
