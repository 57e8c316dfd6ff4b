"""The stored files of a synthetic study. Scores follow from a system's place, so cells can be worked out."""

import random
from itertools import combinations, product

from amortized_nmt.report.results import read_results
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.stored.tables import write_tsv

SEVEN = ["greedy", "beam", "bsr", "kd", "kd_beam", "il", "q"]
AWKWARD = [
    "=1+1",
    "+SUM(A1)",
    "-2 -- or ,,3 <<x>> !` ?`",
    "@home \"quoted\" 'twice'",
    "tab\there, return\rthere, separator\u2028there",
    "</script><script>document.title = 'run'</script><!-- <img src=x>",
    r"\input{missing} \end{tabular} $x^2$ & 100% #1 _a_ ~ {",
    "[link](x) *star* `code` a|b &amp; {{ 1 + 1 }}",
    "ﬁne ﬂour, Straße, șțăî, γάτα, 漢字かな, 😀, עברית",
    "",
    "x" * 100_000,
    "漢" * 3000,
]
HEADERS = {
    "intervals.tsv": "system split metric mean low high seeds sd_seeds sd_sentences signature",
    "tuning.tsv": "seed beam gamma bleu",
    "comparisons.tsv": "system baseline split metric difference low high p_value",
    "similarity.tsv": "split system other bleu",
    "lengths.tsv": "split system bucket shortest longest sentences mean_length token_rep",
}
_FIRST = {"bleu": 30, "chrf": 50, "ter": 60, "forward_reward": -9, "reverse_reward": -30, "reward": -24}
_SPEEDS = {"beam": 200, "bsr": 20}
_WORDS = "the a small old dog child woman sees follows carries red ball near river under bridge".split()  # noqa: SIM905


class StoredStudy:
    """Change `rows`, `summary` or `texts`, then `write` or `read`."""

    def __init__(self, systems=SEVEN, seeds=3, sentences=30, tests=("test",), learned=()):
        self.systems, self.seeds, self.tests = list(systems), list(range(1, seeds + 1)), tests
        self.metrics = _FIRST | dict.fromkeys(learned, 70)
        self.own = [system for system in systems if not system.startswith("external_")]
        self.headers = {name: header.split() for name, header in HEADERS.items()}
        self.rows = {
            "intervals.tsv": list(self._intervals()),
            "tuning.tsv": [
                [seed, beam, gamma, 30 + seed + beam / 100 - (gamma - 0.5) ** 2]
                for seed, beam, gamma in product(self.seeds, (5, 10, 20), (0.1, 0.5, 0.9))
            ],
            "comparisons.tsv": list(self._comparisons()),
            "similarity.tsv": [
                [split, a, b, 90 - 2 * systems.index(a) - systems.index(b)]
                for split in tests
                for a, b in combinations(self._on(split), 2)
            ],
            "lengths.tsv": list(self._lengths()),
        }
        self.texts = {split: self._texts(split, sentences) for split in tests}
        self.summary = self._summary(sentences)

    def write(self, folder):
        for name, rows in self.rows.items():
            write_tsv(folder / name, self.headers[name], rows)
        write_json(folder / "sentences.json", {"format_version": 1, "seed": 1, "splits": self.texts})
        checksums = {name: file_checksum(folder / name) for name in [*self.rows, "sentences.json"]}
        write_json(folder / "summary.json", self.summary | {"checksums": checksums})
        return [folder / name for name in [*checksums, "summary.json"]]

    def read(self, folder):
        return read_results({path.name: path for path in self.write(folder)})

    def _on(self, split):
        return self.systems if split == "test" else self.own

    def _intervals(self):
        for split in ("valid", *self.tests):
            for system, (metric, first) in product([*self._on(split), "reference"], self.metrics.items()):
                is_reward = metric.endswith("reward")
                if system == "reference" and not is_reward:
                    continue
                mean = first + [*self.systems, "reference"].index(system)
                varies = len(self.seeds) > 1 and (is_reward or system in self.own)
                spreads = [0.25 if varies else None, 7 if is_reward else None]
                signature = None if is_reward else f"nrefs:1|synthetic:{metric}|version:2.6.0"
                yield [system, split, metric, mean, mean - 1, mean + 1, len(self.seeds), *spreads, signature]
        for system in self.own:
            yield [system, "test", "sentences_per_second", self._speed(system), *[None] * 6]
        if {"greedy", "bsr"} <= set(self.systems):
            for place, system in enumerate(self.systems):
                yield [system, "test", "gap_closed", place / self.systems.index("bsr"), *[None] * 6]

    def _speed(self, system):
        return _SPEEDS.get(system, 1000 + 100 * self.systems.index(system))

    def _comparisons(self):
        for split, baseline, metric in product(("valid", *self.tests), ("beam", "bsr"), self.metrics):
            for system in self._on(split):
                if baseline in self.systems and system != baseline:
                    gain = self.systems.index(system) - self.systems.index(baseline)
                    p = 1 / 1001 if abs(gain) > 1 else 0.2
                    yield [system, baseline, split, metric, gain, gain - 1.5, gain + 1.5, p]

    def _lengths(self):
        """The first bucket is too short for token rep, and the fourth is empty."""
        bounds = [(1, 5, 4), (6, 10, 1200), (11, 20, 9), (21, 40, 0), (41, None, 2)]
        for split in self.tests:
            for place, system in enumerate([*self._on(split), "reference"]):
                for bucket, (shortest, longest, count) in enumerate(bounds, 1):
                    length = shortest + 2 + place / 4 if count else None
                    repeated = place * bucket / 1000 if count and bucket > 1 else None
                    yield [split, system, bucket, shortest, longest, count, length, repeated]

    def _texts(self, split, count):
        chance = random.Random(split)
        references = [chance.choices(_WORDS, k=chance.randint(5, 40)) for _ in range(count)]

        def varied(words):
            return " ".join(chance.choice(_WORDS) if chance.random() < 0.1 else word for word in words)

        return {
            "source": [" ".join(word[::-1] for word in words) for words in references],
            "reference": list(map(" ".join, references)),
            "source_subwords": list(map(len, references)),
            "translations": {system: list(map(varied, references)) for system in self._on(split)},
            "rewards": {
                system: [round(-40 * chance.random(), 4) for _ in references]
                for system in [*self._on(split), "reference"]
            },
        }

    def _model(self, name, seed):
        curves = {"updates": [100, 200, 300], "train_loss": [4, 3, 2 + seed / 10]}
        curves |= {"valid_loss": [5, 4, 3], "valid_bleu": [10, 20, 25 + seed]}
        shape = {"width": 512, "heads": 4, "feed_forward": 1024, "encoder_layers": 6, "decoder_layers": 6}
        return {
            **{"name": name, "seed": seed, "architecture": shape, "parameters": 39_469_056, "method": {}},
            "settings": {"learning_rate": 0.0005, "dropout": 0.3, "batch_tokens": 4096},
            **{"device": "a processor", "precision": "bf16", "seconds": 90, "curves": curves},
            "selected": {column: values[-1] for column, values in curves.items()},
        }

    def _summary(self, sentences):
        students = [system for system in self.own if system not in ("greedy", "beam", "bsr")]
        timing = {"sentences": sentences, "batch_tokens": 4096, "beam": 1, "precision": "fp32"}
        timing |= {"device": "a processor", "threads": 2}
        return {
            **{"format_version": 1, "study": "toy", "source": "de", "target": "en", "synthetic": True},
            **{"systems": self.systems, "seeds": self.seeds, "bootstrap_samples": 1000, "grids": {}},
            "sentences": dict.fromkeys(("valid", *self.tests), sentences),
            "cleaning": {"read": 1200, "dropped": {"empty": 200}, "held_out_kept": 0, "kept": 1000},
            "tuned": {"gamma": 0.5, "beam": 20, "valid_bleu": 32.2},
            "models": [self._model(*each) for each in product(["forward", "reverse", *students], self.seeds)],
            "timings": [
                {"system": system, "seed": seed, "sentences_per_second": self._speed(system), **timing}
                for system, seed in product(self.own, self.seeds)
            ],
            "preparation": {student: {"seconds": 7200, "unit": "core"} for student in students},
            "settings": {"study": "toy", "seeds": self.seeds, "corpus": {"source": "de", "more_tests": {}}},
            **{"versions": {"amortized-nmt": "0.1.0"}, "commit": "0123abc", "published": None},
            "inputs": [{"name": "train.de", "sha256": "0123456789abcdef" * 4}],
        }
