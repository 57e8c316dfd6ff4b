"""What `il`, `q` and `rl` need, for a small part of the tiny corpus."""

import json
from dataclasses import replace
from functools import partial
from itertools import islice

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.pseudo.decoding import search_file
from amortized_nmt.pseudo.trajectories import make_trajectories
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.tuned import Tuned, write_tuned
from amortized_nmt.students.fine_tuning import Lesson
from amortized_nmt.students.launch import STUDENTS, fine_tune
from amortized_nmt.training.binarize import binarize
from amortized_nmt.training.launch import build_trainer, job_from
from tiny import MAX_LENGTH

GAMMA = 0.5
PAIRS = 120
WIDE_BEAM = 6
_TRAINING = {
    "learning_rate": 1e-3,
    "warmup_updates": 2,
    "max_updates": 14,
    "batch_tokens": 500,
    "precision": "fp32",
}
_SETTINGS = {
    "il": {"p": 0.5},
    "q": {"round_trajectories": 50, "buffer_trajectories": 120, "value_updates": 2, "target_updates": 4},
    "rl": {"round_sentences": 40, "deviations": 4, "optimiser": "soap"},
}


class School:
    def __init__(self, corpus, forward, reverse, folder):
        self.folder, self.teachers, self.valid = (
            folder,
            [forward.folder, reverse.folder],
            corpus.texts["valid"],
        )
        self.texts = [folder / path.name for path in corpus.texts["train"]]
        for whole, part in zip(corpus.texts["train"], self.texts, strict=True):
            write_lines(part, islice(read_lines(whole), PAIRS))
        self.data, self.tuned, self.nbest = folder / "binary", folder / "tuned.json", folder / "wide.nbest"
        binarize(self.texts, ["de", "en"], corpus.subwords, MAX_LENGTH, self.data)
        write_tuned(self.tuned, Tuned(gamma=GAMMA, beam=WIDE_BEAM, valid_bleu=0))
        search_file(self.texts[0], self.teachers, WIDE_BEAM, folder / "state", self.nbest, device="cpu")
        given = {
            "teacher_greedy": [],
            "teacher_sample": [],
            "teacher_beam": [],
            "teacher_wide_beam": [self.nbest],
            "bsr": [self.nbest, self.tuned],
            "references": self.texts[1:],
        }
        self.stored = {kind: folder / f"{kind}.steps" for kind in given}
        for kind, path in self.stored.items():
            make_trajectories(
                kind, self.texts[0], self.teachers, given[kind], 1, folder / "state", path, "cpu"
            )

    def settings(self, student, training=None, **changes):
        return json.dumps(_SETTINGS[student] | changes | {"training": _TRAINING | (training or {})})

    def arguments(self, student, model, devices=1, **changes):
        """Those of `fine_tune`. It saves after every update."""
        return {
            "student": student,
            "settings": self.settings(student, **changes),
            "start": self.teachers[0],
            "teachers": self.teachers,
            "tuned": self.tuned,
            "trajectories": list(self.stored.values()),
            "data": self.data,
            "valid": self.valid,
            "bleu": BleuForLanguage(language="en"),
            "seed": 1,
            "state": model.with_name(f"{model.name}.state"),
            "model": model,
            "device": "cpu",
            "checkpoint_minutes": 1e-9,
            "devices": devices,
        }

    def train(self, student, model, **changes):
        fine_tune(**self.arguments(student, model, **changes))
        return model

    def trainer(self, student, monolingual=(), **changes):
        section, task = STUDENTS[student]
        point = section.model_validate_json(self.settings(student, **changes))
        unused, bleu = self.folder / "unused", BleuForLanguage(language="en")
        job = job_from(self.teachers[0], point.training, self.data, self.valid, bleu, 1, unused, unused)
        lesson = Lesson(self.teachers[0], self.teachers, GAMMA, self.stored, monolingual=list(monolingual))
        return build_trainer(replace(job, device="cpu"), partial(task, settings=point, lesson=lesson))[0]
