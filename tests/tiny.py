"""A tiny synthetic corpus, models trained on it, and the installed commands."""

import subprocess
import sys
from pathlib import Path

from amortized_nmt.corpus.subwords import learn_subwords
from amortized_nmt.corpus.synthetic.splits import write_corpus
from amortized_nmt.nat.launch import pretrain
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.corpus import Synthetic
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.nat import MaskedTraining
from amortized_nmt.settings.subwords import Subwords
from amortized_nmt.settings.training import Training
from amortized_nmt.training.binarize import binarize
from amortized_nmt.training.launch import train

ROOT = Path(__file__).parents[1]
MAX_LENGTH = 60
FORM = {
    "width": 32,
    "heads": 2,
    "feed_forward": 64,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "pre_norm": True,
}
TRAINING = {
    "learning_rate": 1e-2,
    "warmup_updates": 50,
    "batch_tokens": 500,
    "dropout": 0,
    "clip_norm": 1,
    "precision": "fp32",
}


class TinyCorpus:
    def __init__(self, folder, pairs=1500):
        self.folder, self.subwords, self.data = folder, folder / "subwords.model", folder / "binary"
        self.texts = {
            name: [folder / f"{name}.de", folder / f"{name}.en"] for name in ("train", "valid", "test")
        }
        write_corpus(Synthetic(train=pairs, valid=20, test=40), **self.texts)
        learn_subwords(self.texts["train"], Subwords(size=900), self.subwords)
        binarize(self.texts["train"], ["de", "en"], self.subwords, MAX_LENGTH, self.data)

    def train(
        self, model, languages=("de", "en"), form=None, seed=1, checkpoint_minutes=10, devices=1, **training
    ):
        train(
            self.data,
            [self.folder / f"valid.{language}" for language in languages],
            self.subwords,
            list(languages),
            Architecture(**FORM | (form or {})),
            Training(**TRAINING | training),
            BleuForLanguage(language=languages[1]),
            MAX_LENGTH,
            seed,
            model.with_name(f"{model.name}.state"),
            model,
            "cpu",
            checkpoint_minutes,
            devices,
        )
        return model

    def pretrain(self, model, form=None, devices=1, **training):
        pretrain(
            *(self.data, self.texts["valid"], self.subwords, ["de", "en"]),
            *(Architecture(**FORM | (form or {})), Training(**TRAINING | training), MaskedTraining()),
            *(BleuForLanguage(language="en"), MAX_LENGTH, 1, model.with_name(f"{model.name}.state"), model),
            device="cpu",
            devices=devices,
        )
        return model


def command(name, *words, stdin=b"", cwd=None):
    """Run a command of this environment. Output is decoded with its line endings as they are."""
    done = subprocess.run(
        [Path(sys.executable).with_name(name), *map(str, words)], input=stdin, capture_output=True, cwd=cwd
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def assert_refused(done, *fragments):
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    for fragment in fragments:
        assert str(fragment) in done.stderr
