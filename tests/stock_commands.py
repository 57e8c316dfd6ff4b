"""Models made by fairseq's own commands, as a user would bring them."""

import io
import json
import math
import os
import re
import subprocess
import sys

import sentencepiece
from sacremoses import MosesDetokenizer, MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from amortized_nmt.corpus.text import read_lines, write_lines

# One interpreter for all of them, since fairseq takes seconds to import.
_RUNNER = """
import importlib, json, sys
import amortized_nmt.training.compat
for name, *words in json.loads(sys.argv[1]):
    sys.argv = [name, *words]
    importlib.import_module(f"fairseq_cli.{name}").cli_main()
"""
_TRAIN = (
    "--optimizer adam --lr 5e-3 --lr-scheduler inverse_sqrt --warmup-updates 30 --max-tokens 500 --cpu "
    "--dropout 0 --no-epoch-checkpoints --disable-validation --num-workers 0 --log-format none --clip-norm 1"
)
_LAYERS = "--{0}-layers 1 --{0}-embed-dim 32 --{0}-ffn-embed-dim 64 --{0}-attention-heads 2"
_PAIR = f"--arch transformer {_LAYERS.format('encoder')} {_LAYERS.format('decoder')}"
_LEARNED = "--encoder-learned-pos --decoder-learned-pos --max-source-positions 200 --max-target-positions 160"
_PRE_NORM = "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings"
_GENERATE = (
    "--cpu --batch-size 1 --max-len-a 1.2 --max-len-b 20 --unkpen 1000 --num-workers 0 --log-format none"
)
MODELS = {  # its data, languages and form
    "forward": ("bpe", "de", "en", f"{_PAIR} {_LEARNED} --encoder-ffn-embed-dim 128 --max-update 200"),
    "reverse": ("bpe", "en", "de", f"{_PAIR} --share-decoder-input-output-embed --max-update 120"),
    "pieces": ("spm", "de", "en", f"{_PAIR} {_PRE_NORM} --max-update 200"),
}
BEAM = 4


class StockModels:
    """A pair with Moses, BPE and two dictionaries; a model with SentencePiece and one; a language model."""

    def __init__(self, corpus, folder):
        self.folder, self.subwords = folder, {"bpe": folder / "bpe.codes", "spm": folder / "own.model"}
        self._segment(corpus)
        data = "--trainpref train.{0} --validpref test.{0} --testpref test.{0} --destdir {0} -s de -t en"
        commands = [
            f"preprocess {data.format('bpe')}",
            f"preprocess {data.format('spm')} --joined-dictionary",
        ]
        commands += [
            "preprocess --only-source --trainpref train.spm.en --validpref test.spm.en --destdir text",
            f"train text --task language_modeling --arch transformer_lm_big {_TRAIN} "
            f"{_LAYERS.format('decoder')} "
            "--decoder-input-dim 32 --decoder-output-dim 32 --sample-break-mode eos --tokens-per-sample 200 "
            "--max-update 40 --save-dir lm",
        ]
        for name, (kind, source, target, form) in MODELS.items():
            commands += [
                f"train {kind} -s {source} -t {target} {form} {_TRAIN} --save-dir {name}",
                f"generate {kind} -s {source} -t {target} --path {name}/checkpoint_last.pt {_GENERATE} "
                f"--beam {BEAM} --nbest {BEAM} --results-path {name}",
            ]
        words = [sys.executable, "-c", _RUNNER, json.dumps([each.split() for each in commands])]
        done = subprocess.run(
            words, cwd=folder, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        assert done.returncode == 0, done.stderr[-3000:]

    def _segment(self, corpus):
        raw = {
            path.name: list(read_lines(path)) for split in ("train", "test") for path in corpus.texts[split]
        }
        tokenised = {}
        for name, lines in raw.items():
            tokeniser = MosesTokenizer(name[-2:])
            tokenised[name] = [tokeniser.tokenize(line, return_str=True) for line in lines]
        with self.subwords["bpe"].open("w") as codes:
            learn_bpe(tokenised["train.de"] + tokenised["train.en"], codes, 500)
        learned = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(raw["train.de"] + raw["train.en"]),
            model_writer=learned,
            vocab_size=400,
            model_type="bpe",
            minloglevel=2,
        )
        self.subwords["spm"].write_bytes(learned.getvalue())
        self.pieces = sentencepiece.SentencePieceProcessor(model_proto=learned.getvalue())
        merges = BPE(io.StringIO(self.subwords["bpe"].read_text()))
        for name, lines in raw.items():
            write_lines(self.folder / name.replace(".", ".bpe."), map(merges.segment, tokenised[name]))
            write_lines(
                self.folder / name.replace(".", ".spm."),
                map(" ".join, self.pieces.encode(lines, out_type=str)),
            )

    def files(self, name):
        """The arguments of `import_checkpoint`."""
        checkpoint = self.folder / name / "checkpoint_last.pt"
        if name == "lm":
            files = {
                "dictionary": self.folder / "text" / "dict.txt",
                "subwords": self.subwords["spm"],
                "target": "en",
            }
            return {"checkpoint": checkpoint, **files}
        kind, source, target, _ = MODELS[name]
        own = (
            {"target_dictionary": self.folder / kind / f"dict.{target}.txt", "moses": True}
            if kind == "bpe"
            else {}
        )
        dictionary = self.folder / kind / f"dict.{source}.txt"
        return {"checkpoint": checkpoint, "dictionary": dictionary, "subwords": self.subwords[kind], **own}

    def generated(self, name):
        """For each test sentence, each printed candidate's raw text and total in nats."""
        lists = {}
        printed = (self.folder / name / "generate-test.txt").read_text()
        for number, mean_bits, text in re.findall(r"^H-(\d+)\t(\S+)\t(.*)$", printed, re.MULTILINE):
            pieces = text.split()
            if MODELS[name][0] == "spm":
                raw = self.pieces.decode_pieces(pieces)
            else:
                raw = MosesDetokenizer(MODELS[name][2]).detokenize(f"{text} ".replace("@@ ", "").split())
            lists.setdefault(int(number), []).append(
                (raw.strip(), float(mean_bits) * math.log(2) * (len(pieces) + 1))
            )
        return [lists[number] for number in sorted(lists)]
