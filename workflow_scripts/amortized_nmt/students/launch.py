"""Train `il` or `q`, with the launcher that trains the teachers."""

from functools import partial
from pathlib import Path

from amortized_nmt.settings.schema import BleuForLanguage
from amortized_nmt.settings.training import FineTunedStudent, Imitation, QLearning
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.students.fine_tuning import FineTuningTask, Lesson
from amortized_nmt.students.imitation import ImitationTask
from amortized_nmt.students.q_learning import QLearningTask
from amortized_nmt.training.launch import job_from, launch

STUDENTS: dict[str, tuple[type[FineTunedStudent], type[FineTuningTask]]] = {
    "il": (Imitation, ImitationTask),
    "q": (QLearning, QLearningTask),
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
) -> None:
    """`settings` is a point of the grid, as JSON. A trajectory file's name starts with its kind."""
    point = STUDENTS[student][0].model_validate_json(settings)
    kinds = {path.name.partition(".")[0]: path for path in trajectories}
    lesson = Lesson(start, teachers, read_tuned(tuned).gamma, kinds)
    job = job_from(
        start, point.training, data, valid, bleu, seed, state, model, device, checkpoint_minutes, devices
    )
    make_task = partial(STUDENTS[student][1], settings=point, lesson=lesson)
    launch(job, make_task, [student, point.as_param(), lesson.gamma], [start, *teachers, *trajectories])
