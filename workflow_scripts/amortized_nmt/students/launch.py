"""Train `il`, `q` or `rl`, with the launcher that trains the teachers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import DirectReward, FineTunedStudent, Imitation, QLearning
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.students.direct_reward import DirectRewardTask
from amortized_nmt.students.fine_tuning import FineTuningTask, Lesson
from amortized_nmt.students.imitation import ImitationTask
from amortized_nmt.students.q_learning import QLearningTask
from amortized_nmt.systems import Q_VARIANTS
from amortized_nmt.training.launch import job_from, launch

STUDENTS: dict[str, tuple[type[FineTunedStudent], type[FineTuningTask]]] = {
    "il": (Imitation, ImitationTask),
    "q": (QLearning, QLearningTask),
    "rl": (DirectReward, DirectRewardTask),
}


def fine_tune(
    student: str,
    settings: str,
    start: Path,
    teachers: list[Path],
    tuned: Path,
    trajectories: list[Path],
    data: Path,
    valid: list[Path],
    bleu: BleuForLanguage,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
    monolingual: Sequence[Path] = (),
    baseline_beam: int = 5,
) -> None:
    """`settings` is a point of the grid, as JSON. A trajectory file's name starts with its kind."""
    student = "q" if student in Q_VARIANTS else student
    point = STUDENTS[student][0].model_validate_json(settings)
    kinds = {path.name.partition(".")[0]: path for path in trajectories}
    gamma, lm_weight = read_tuned(tuned).weights
    lesson = Lesson(start, teachers, gamma, kinds, lm_weight, list(monolingual), baseline_beam)
    job = job_from(
        start, point.training, data, valid, bleu, seed, state, model, device, checkpoint_minutes, devices
    )
    make_task = partial(STUDENTS[student][1], settings=point, lesson=lesson)
    key = [
        student,
        point.as_param(),
        gamma,
        *[lm_weight] * (len(teachers) > 2),
        *[baseline_beam] * (student == "rl"),
    ]
    launch(job, make_task, key, [start, *teachers, *trajectories, *monolingual])
