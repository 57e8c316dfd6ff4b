"""The trajectories of Q learning that do not depend on Q, and the rewards of any trajectory."""

import random
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import add
from pathlib import Path
from typing import Any

from amortized_nmt.corpus.text import count_lines, read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.language_term import LanguageTerm, language_term
from amortized_nmt.models import Model
from amortized_nmt.pseudo.chunks import finish_chunks
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.ensemble import ensemble_beam_search
from amortized_nmt.search.memory import keep_within
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import forced_scores, step_scores
from amortized_nmt.search.stepwise import greedy, sample
from amortized_nmt.stored.nbest import read_header, read_nbest, require_sentences
from amortized_nmt.stored.resume import fingerprint, run_resumably
from amortized_nmt.stored.trajectories import Trajectory, TrajectoryFile, trajectory_of, write_trajectories
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.tokens import Tokens, best_candidate, length_cap

ALGORITHM_VERSION = 1
"""Raise it when chunks from the earlier code must not be resumed."""

NARROW_BEAMS = range(2, 11)
ENSEMBLE_BEAM = 5
_FROM_LISTS = ("teacher_wide_beam", "bsr")


def with_rewards(
    forward: Network,
    reverse: Network,
    sources: Sequence[Tokens],
    outputs: Sequence[Tokens],
    language: LanguageTerm | None = None,
) -> list[Trajectory]:
    """A step's forward reward includes the language model's weighted term."""
    there, back = step_scores(forward, sources, outputs), forced_scores(reverse, outputs, sources)
    if language:
        there = [list(map(add, *pair)) for pair in zip(there, language.weighted_steps(outputs), strict=True)]
    return list(map(trajectory_of, outputs, there, back))


def make_trajectories(
    kind: str,
    sources: Path,
    teachers: list[Path],
    given: list[Path],
    seed: int,
    state: Path,
    trajectories: Path,
    device: str = "auto",
    batch_tokens: int | None = None,
    chunk_sentences: int = 1000,
    tuned: Sequence[Path] = (),
    memory_mb: int | None = None,
) -> None:
    """One trajectory of this kind for each line of `sources`.

    `given` is what the kind reads besides: an n-best file for `teacher_wide_beam`, that and the tuned γ
    for `bsr`, the target text for `references`, and a second forward model for `ensemble`.
    With a language model as the third teacher, `tuned` has its weight.
    """
    forward, total = Model(teachers[0], device), count_lines(sources)
    reverse = forward.open_reverse(teachers[1])
    partners = [Model(folder, device).network for folder in given] if kind == "ensemble" else []
    gamma = read_tuned(given[1]).gamma if kind == "bsr" else None
    lm_weight = read_tuned(tuned[0]).weights[1] if tuned else 0
    language = language_term(teachers, forward, lm_weight)
    if memory_mb is not None:
        networks = [
            forward.network,
            reverse.network,
            *partners,
            *([language.model.network] if language else []),
        ]
        # Stored lists are held for two chunks, while the next is read.
        held = 2 * read_header(given[0]).beam if kind in _FROM_LISTS else max(NARROW_BEAMS)
        keep_within(networks, memory_mb, chunk_sentences * held)

    def outputs_for(
        tokens: list[Tokens], stored: Sequence[Any], streams: list[random.Random]
    ) -> list[Tokens]:
        match kind:
            case "teacher_greedy":
                found = greedy(forward.network, tokens, batch_tokens)
            case "teacher_sample":
                found = sample(
                    forward.network, tokens, streams, [each.random() for each in streams], batch_tokens
                )
            case "teacher_beam":
                widths = [stream.choice(NARROW_BEAMS) for stream in streams]
                return _best_of_beams(forward.network, tokens, widths, batch_tokens)
            case "teacher_wide_beam":
                found = [
                    stream.choice(candidates) for stream, candidates in zip(streams, stored, strict=True)
                ]
            case "bsr":
                found = [best_candidate(candidates, gamma, lm_weight) for candidates in stored]
            case "ensemble":
                lists = ensemble_beam_search(
                    [forward.network, *partners], tokens, ENSEMBLE_BEAM, batch_tokens
                )
                found = [candidates[0] for candidates in lists]
            case "references":
                pairs = zip(tokens, stored, strict=True)
                return [forward.vocabulary.encode(line)[: length_cap(len(source))] for source, line in pairs]
            case _:
                raise UserError(f"there is no kind of trajectory called {kind}")
        return [candidate.tokens for candidate in found]

    def work(chunk: list[tuple[str, Any]], first_line: int) -> bytes:
        lines, stored = zip(*chunk, strict=True)
        tokens = forward.encode_sources(lines, str(sources), first_line)
        # Seeded by the sentence itself, so that shards, chunks and batches change no draw.
        outputs = outputs_for(tokens, stored, [random.Random(f"{seed} {kind} {line}") for line in lines])
        return b"".join(
            each.tobytes()
            for each in with_rewards(forward.network, reverse.network, tokens, outputs, language)
        )

    beside: Iterator[Any] = read_lines(given[0]) if kind == "references" else repeat(None, total)
    if kind in _FROM_LISTS:
        require_sentences(given[:1], sources, total)
        beside = read_nbest(given[0], forward.vocabulary.checksum)
    key = fingerprint(
        [ALGORITHM_VERSION, kind, seed, gamma, *[lm_weight] * bool(language)],
        [sources, *teachers, *given[:1]],
    )

    def draw_all(folder: Path) -> None:
        rows = zip(read_lines(sources), beside, strict=True)
        write_trajectories(trajectories, finish_chunks(folder, rows, total, chunk_sentences, work))

    run_resumably(state, key, trajectories, draw_all)


def _best_of_beams(
    network: Network, sources: list[Tokens], widths: list[int], batch_tokens: int | None
) -> list[Tokens]:
    best = {}
    for width in set(widths):
        places = [place for place, wanted in enumerate(widths) if wanted == width]
        lists = beam_search(network, [sources[place] for place in places], width, batch_tokens)
        best.update({place: candidates[0].tokens for place, candidates in zip(places, lists, strict=True)})
    return [best[place] for place in range(len(sources))]


def gather_trajectories(shards: list[Path], sources: Path, trajectories: Path) -> None:
    found, lines = sum(len(TrajectoryFile(shard)) for shard in shards), count_lines(sources)
    if found != lines:
        raise UserError(
            f"{sources} has {lines:,} lines, but {shards[0]} to {shards[-1]} hold {found:,} trajectories"
        )
    write_trajectories(trajectories, (TrajectoryFile(shard).steps.data for shard in shards))
