"""One colour and marker for each system and model, in every figure of a study."""

from typing import NamedTuple

from amortized_nmt.report.results import Results
from amortized_nmt.systems import REFERENCE, SYSTEMS, system_named

_NOT_SYSTEMS = {"forward": "#000000", "reverse": "#999999", "lm": "#661100", REFERENCE: "#777777"}
# Paul Tol's muted scheme, which colour-blind readers can tell apart. Markers repeat at another period.
_VARIANT_COLOURS = ["#882255", "#999933", "#AA4499", "#117733", "#CC6677", "#44AA99", "#88CCEE", "#DDCC77"]
_VARIANT_COLOURS += ["#555555", "#EE7733"]  # so that the ten of a full sweep differ
_VARIANT_COLOURS += ["#6699CC", "#997700", "#EE99AA", "#004488", "#EE3377", "#BBCC33"]  # Tol's other schemes
_VARIANT_MARKERS = ["p", "<", ">", "d", "*", "H", "x"]


class Style(NamedTuple):
    colour: str
    marker: str


def styles_of(results: Results) -> dict[str, Style]:
    styles = {name: Style(colour, "o") for name, colour in _NOT_SYSTEMS.items()}
    styles |= {name: Style(system.colour, system.marker) for name, system in SYSTEMS.items()}
    names = [name for name in dict.fromkeys([*results.methods, *results.systems]) if name not in styles]
    for number, name in enumerate(name for name in names if name != "nat"):
        styles[name] = Style(
            _VARIANT_COLOURS[number % len(_VARIANT_COLOURS)], _VARIANT_MARKERS[number % len(_VARIANT_MARKERS)]
        )
    nat = system_named("nat")
    assert nat is not None
    return styles | {"nat": Style(nat.colour, nat.marker)}
