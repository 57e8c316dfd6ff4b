"""Validation and test sets for a corpus that comes without them."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from amortized_nmt.corpus.cleaning import comparable, digest_of
from amortized_nmt.corpus.reading import read_two_files
from amortized_nmt.corpus.text import Pair, chunks, writing_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.corpus import HoldOut
from amortized_nmt.stored.atomic import write_json

# A set of no given size has one pair in this many, up to the most.
_ONE_IN, _MOST_PAIRS = 20, 2000


def hold_out(
    raw: list[Path], encoding: str, settings: HoldOut, splits: list[str], texts: list[Path], counts: Path
) -> None:
    """`texts` are the source and target of the remaining training pairs, and then of each of `splits`."""
    by_seed: list[str] = [split for split in ("test", "valid") if split in splits]
    if settings.valid_every:
        by_seed.remove("valid")

    def numbered() -> Iterator[tuple[int, Pair]]:
        return enumerate(read_two_files(raw, encoding), 1)

    def is_periodic(number: int) -> bool:
        return bool(settings.valid_every and number % settings.valid_every == 0)

    def not_in_valid() -> Iterator[tuple[int, Pair]]:
        """Without the periodic pairs, or any other copy of one of their sentences."""
        if not settings.valid_every:
            return numbered()
        taken = {digest for number, pair in numbered() if is_periodic(number) for digest in _digests(pair)}
        return ((number, pair) for number, pair in numbered() if taken.isdisjoint(_digests(pair)))

    drawn = draw(not_in_valid(), settings, by_seed) if by_seed else {}
    sizes = dict.fromkeys(["train", *splits], 0)
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(writing_pairs(*files))
            for split, files in zip(sizes, chunks(texts, 2), strict=True)
        }
        for number, pair in numbered():
            periodic = is_periodic(number) and all(map(str.strip, pair))
            split = "valid" if periodic else drawn.get(number, "train")
            writers[split](pair)
            sizes[split] += 1
        if not all(sizes.values()):
            raise UserError(f"corpus.hold_out.valid_every: the corpus has only {sum(sizes.values()):,} pairs")
    write_json(counts, {"held_out": sum(sizes[split] for split in splits)})
    log.info(f"held out {' and '.join(f'{sizes[split]:,} pairs as {split}' for split in splits)}")


def _digests(pair: Pair) -> list[bytes]:
    return [digest_of(f"{side} {comparable(sentence)}") for side, sentence in enumerate(pair)]


def draw(numbered: Iterable[tuple[int, Pair]], settings: HoldOut, splits: list[str]) -> dict[int, str]:
    """The split of each drawn pair, by number. No sentence is in two drawn pairs, and none is blank.

    Sources with the lowest seeded hash win, so one that is often repeated has no better chance.
    """
    # Twice as many as are needed, since some will repeat another's target.
    room = 2 * sum(getattr(settings, split) or _MOST_PAIRS for split in splits)
    best: dict[bytes, tuple[int, bytes]] = {}
    usable = 0
    for number, pair in numbered:
        source, target = map(comparable, pair)
        if source and target:
            usable += 1
            best.setdefault(digest_of(f"{settings.seed}\n{source}"), (number, digest_of(target)))
            if len(best) > 2 * room:
                best = dict(heapq.nsmallest(room, best.items()))
    candidates = _with_new_targets(entry for _, entry in heapq.nsmallest(room, best.items()))
    wanted = [
        split
        for split in splits
        for _ in range(getattr(settings, split) or min(max(usable // _ONE_IN, 1), _MOST_PAIRS))
    ]
    drawn = dict(zip(candidates, wanted, strict=False))
    if len(drawn) < len(wanted) or len(drawn) == usable:
        raise UserError(
            f"the corpus has too few different pairs to hold out {len(wanted):,} of its {usable:,}. "
            f"Give files for {' and '.join(splits)}, or smaller sizes in corpus.hold_out"
        )
    return drawn


def _with_new_targets(entries: Iterable[tuple[int, bytes]]) -> Iterator[int]:
    seen: set[bytes] = set()
    for number, target in entries:
        if target not in seen:
            seen.add(target)
            yield number
