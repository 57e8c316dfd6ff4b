"""Run studies as a user does."""

import re

import yaml

from amortized_nmt.stored.tables import read_tsv
from tiny import command

ODD_NAMES = ['odd "$(set)".de', "odd's.en"]
ODD_SOURCES = ["Der Mann <script> & =SUM(A1)\t½.", "", "Die Frau " * 50, "Das Kind\u2028kauft den Ball."]
ODD_REFERENCES = ["The man <script> & =SUM(A1)\t½.", "", "The woman.", "The child\rbuys the ball."]
OWN_REVERSE = {"model": {"width": 64, "heads": 4, "encoder_layers": 2}, "training": {"max_updates": 100}}


def run(folder, *words):
    return command("amortized-nmt", "run", folder, *words, "--cores", 2)


def rules_run(done):
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", done.stdout + done.stderr, re.MULTILINE))


def change_config(folder, change):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    change(config)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def scores_in(results):
    rows = read_tsv(results / "scores.tsv")
    assert list(rows[0]) == ["system", "seed", "split", "metric", "value"]
    return {(row["system"], row["split"], row["metric"]): float(row["value"]) for row in rows}
