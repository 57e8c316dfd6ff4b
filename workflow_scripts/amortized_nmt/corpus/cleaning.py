"""Drop training pairs and count why. A pair is counted once, under the first reason that applies."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from amortized_nmt.corpus.reading import read_two_files
from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import Pair, read_lines, read_pairs, writing_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress, log
from amortized_nmt.settings.words import WordLimits
from amortized_nmt.stored.atomic import read_json, write_json


def filter_words(raw: list[Path], encoding: str, limits: WordLimits, texts: list[Path], counts: Path) -> None:
    """The checks of Moses' clean-corpus-n.perl. The text is split only to count its words."""
    splitters: list[Callable[[str], list[str]]] = [str.split, str.split]
    if limits.moses:
        from amortized_nmt.corpus.moses import Tokeniser  # here, because it is slow to import

        splitters = [Tokeniser(limits.moses, language).words for language in limits.languages]

    def reason_to_drop(pair: Pair) -> str | None:
        fewer, more = sorted(len(split(side)) for split, side in zip(splitters, pair, strict=True))
        if not fewer:
            return "empty"
        if limits.max_words is not None and more > limits.max_words:
            return "too_many_words"
        if limits.max_word_ratio is not None and more / fewer > limits.max_word_ratio:
            return "word_ratio"
        return None

    reasons = ["empty", "too_many_words", "word_ratio"]
    _, dropped = _filter(read_two_files(raw, encoding), reason_to_drop, reasons, texts, raw[0])
    write_json(counts, dropped)


def filter_text(
    raw: list[Path],
    valid: list[Path],
    tests: list[Path],
    encoding: str,
    remove_held_out: bool,
    drop_duplicates: bool,
    texts: list[Path],
    counts: Path,
    earlier_counts: Sequence[Path] = (),
) -> None:
    """The checks that come before subwords are learned. `tests` alternates sources and targets.

    `earlier_counts` are those of the steps that took pairs out of `raw`, by reason.
    """
    held_out = {
        "in_test": [sentences_of(tests[side::2]) for side in (0, 1)],
        "in_valid": [sentences_of([path]) for path in valid],
    }
    if shared := len(held_out["in_test"][0] & held_out["in_valid"][0] - {""}):
        log.warning(
            f"warning: {shared:,} sources of the validation set, which chooses models, are in a test set too"
        )
    overlap = Counter(dict.fromkeys(held_out, 0))
    seen: set[bytes] = set()

    def reason_to_drop(pair: Pair) -> str | None:
        source, target = map(comparable, pair)
        if not source or not target:
            return "empty"
        for name, (sources, targets) in held_out.items():
            # Either side is a leak, since both directions are trained.
            if source in sources or target in targets:
                overlap[name] += 1
                if remove_held_out:
                    return name
                break
        return "duplicate" if drop_duplicates and is_repeat(f"{source}\n{target}", seen) else None

    reasons = ["empty", *held_out, "duplicate"]
    kept, dropped = _filter(read_two_files(raw, encoding), reason_to_drop, reasons, texts, raw[0])
    totals: Counter[str] = Counter()
    for step in (*map(read_json, earlier_counts), dropped):
        totals.update(step)
    kept_overlap = 0 if remove_held_out else overlap.total()
    write_json(counts, {"read": kept + totals.total(), "dropped": totals, "held_out_kept": kept_overlap})


def filter_lengths(
    filtered: list[Path],
    earlier_counts: Path,
    subwords: Path,
    max_length: int,
    max_length_ratio: float | None,
    texts: list[Path],
    counts: Path,
) -> None:
    """The checks that are measured in subwords."""
    vocabularies = [Vocabulary(subwords, path.suffix[1:]) for path in filtered]  # each ends in its language

    def reason_to_drop(pair: Pair) -> str | None:
        shorter, longer = sorted(map(len, map(Vocabulary.encode, vocabularies, pair)))
        if longer > max_length:
            return "too_long"
        if max_length_ratio is not None and longer > max_length_ratio * shorter:
            return "length_ratio"
        return None

    pairs = read_pairs(filtered[0], filtered[1])
    kept, dropped = _filter(pairs, reason_to_drop, ["too_long", "length_ratio"], texts, filtered[0])
    summary = read_json(earlier_counts)
    summary["dropped"].update(dropped)
    write_json(counts, {**summary, "kept": kept})
    log.info(f"kept {kept:,} of {summary['read']:,} training pairs; dropped: {listed(summary['dropped'])}")


def _filter(
    pairs: Iterable[Pair],
    reason_to_drop: Callable[[Pair], str | None],
    reasons: list[str],
    texts: list[Path],
    origin: Path,
) -> tuple[int, dict[str, int]]:
    kept, dropped = 0, dict.fromkeys(reasons, 0)
    progress = Progress("pairs", total=None)
    with writing_pairs(*texts) as write:
        for pair in pairs:
            if reason := reason_to_drop(pair):
                dropped[reason] += 1
            else:
                kept += 1
                write(pair)
            progress.advance()
        if not kept:
            raise UserError(
                f"no training pair of {origin} is left after cleaning; dropped: {listed(dropped)}"
            )
    return kept, dropped


def listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count) or "none"


def comparable(sentence: str) -> str:
    return " ".join(sentence.split())


def digest_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=12).digest()


def is_repeat(text: str, seen: set[bytes]) -> bool:
    """Whether `seen` has met the text before. It has afterwards."""
    before = len(seen)
    seen.add(digest_of(text))
    return len(seen) == before


def sentences_of(paths: list[Path]) -> set[str]:
    return {comparable(line) for path in paths for line in read_lines(path)}
