"""The shape of a fairseq transformer."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from amortized_nmt.settings.section import Section, merged
from amortized_nmt.settings.values import Count


class Architecture(Section):
    width: Annotated[Count, Field(ge=4)] = 512
    heads: Count = 4
    feed_forward: Count = 1024
    # None is `feed_forward`. It is then left out, so that the summary of an earlier study stays current.
    encoder_feed_forward: Count | None = Field(default=None, exclude_if=lambda size: size is None)
    encoder_layers: Count = 6
    decoder_layers: Count = 6
    pre_norm: bool = False
    tied_embeddings: Literal["all", "output", "none"] = "all"
    learned_positions: Count | None = None  # how many; None is sinusoidal

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        return self

    def feed_forward_of(self, stack: str) -> int:
        return (stack == "encoder" and self.encoder_feed_forward) or self.feed_forward


def changed_form(form: Any, changes: Any) -> Any:
    """Of settings as they were typed. A new `feed_forward` is for the encoder too."""
    if isinstance(form, Mapping) and isinstance(changes, Mapping) and "feed_forward" in changes:
        form = {key: value for key, value in form.items() if key != "encoder_feed_forward"}
    return merged(form, changes)


def deep_and_shallow(form: Architecture) -> Architecture:
    """As many layers, with all but one in the encoder, which runs once a sentence and not once a token."""
    layers = form.encoder_layers + form.decoder_layers
    return form.model_copy(update={"encoder_layers": layers - 1, "decoder_layers": 1})
