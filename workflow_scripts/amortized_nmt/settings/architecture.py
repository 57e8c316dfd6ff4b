"""The shape of a fairseq transformer."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count


class Architecture(Section):
    width: Annotated[Count, Field(ge=4)] = 512
    heads: Count = 4
    feed_forward: Count = 1024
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


def deep_and_shallow(form: Architecture) -> Architecture:
    """As many layers, with all but one in the encoder, which runs once a sentence and not once a token."""
    layers = form.encoder_layers + form.decoder_layers
    return form.model_copy(update={"encoder_layers": layers - 1, "decoder_layers": 1})
