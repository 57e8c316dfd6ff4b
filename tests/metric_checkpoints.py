"""Tiny random BLEURT and COMET checkpoints in the published layouts, and their libraries' own scores.

Run with the overlay on the path: `python metric_checkpoints.py FOLDER`. FOLDER has the sentences in
triples.json, and gets expected.json. Importing the libraries takes seconds, so one process does it all.
"""

import gc
import io
import json
import os
import shutil
import sys
from pathlib import Path

import comet
import pytorch_lightning
import sentencepiece
import torch
import yaml
from bleurt_pytorch import BleurtConfig, BleurtForSequenceClassification, BleurtTokenizer
from bleurt_pytorch.bleurt.tokenization_bleurt_sp import BleurtSPTokenizer
from comet.models import RegressionMetric
from transformers import XLMRobertaConfig, XLMRobertaTokenizerFast

from amortized_nmt.errors import UserError
from amortized_nmt.learned import worker

# With the usual small weights, a random model gives every sentence nearly the same score.
SIZE = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "initializer_range": 0.3,
}
ENCODER = "tiny/encoder"


class MakesFolder:
    """Unpickling it runs code."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def learn_pieces(file, triples, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for triple in triples for line in triple if line.isascii()),
        model_writer=model,
        vocab_size=90,
        character_coverage=1.0,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(model.getvalue())
    return str(file)


def publish(folder, name):
    """Copy a folder into the hub's cache, as a download would leave it."""
    repository, revision = (
        Path(os.environ["HF_HUB_CACHE"], f"models--{name.replace('/', '--')}"),
        "c0ffee42" * 5,
    )
    shutil.copytree(folder, repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)


def build_bleurt(folder, triples):
    markers = {
        "pad_id": 0,
        "pad_piece": "[PAD]",
        "unk_id": 1,
        "unk_piece": "[UNK]",
        "bos_id": -1,
        "eos_id": -1,
    }
    pieces = learn_pieces(folder / "spm.model", triples, control_symbols="[CLS],[SEP],[MASK]", **markers)
    tokenizer = BleurtSPTokenizer(pieces)
    tokenizer.save_pretrained(folder)
    config = BleurtConfig(vocab_size=len(tokenizer), embedding_size=8, **SIZE)
    BleurtForSequenceClassification(config).save_pretrained(folder, safe_serialization=False)


def build_encoder(folder, triples):
    tokenizer = XLMRobertaTokenizerFast(learn_pieces(folder / "sentencepiece.bpe.model", triples))
    tokenizer.save_pretrained(folder)
    XLMRobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=514, **SIZE).save_pretrained(folder)


def build_comet(folder):
    model = RegressionMetric(
        pretrained_model=ENCODER,
        load_pretrained_weights=False,
        hidden_sizes=[24, 8],
        layer_transformation="sparsemax",
        layer_norm=False,
    )
    for parameter in [*model.layerwise_attention.parameters(), *model.estimator.parameters()]:
        parameter.data.add_(0.3 * torch.randn_like(parameter))
    # The published checkpoint has this buffer, which transformers no longer saves.
    weights = model.state_dict() | {"encoder.model.embeddings.position_ids": torch.arange(514)[None]}
    saved = {
        "state_dict": weights,
        "hyper_parameters": dict(model.hparams),
        "pytorch-lightning_version": pytorch_lightning.__version__,
    }
    (folder / "checkpoints").mkdir(parents=True)
    torch.save(saved, folder / "checkpoints" / "model.ckpt")
    (folder / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))


@torch.no_grad()
def bleurt_scores(folder, triples):
    """By the port's README, and by the same model on ids made in the way of Google's BLEURT."""
    model = BleurtForSequenceClassification.from_pretrained(folder).eval()
    _, translations, references = map(list, zip(*triples, strict=True))
    inputs = BleurtTokenizer.from_pretrained(folder)(
        references, translations, padding="longest", truncation=True, max_length=512, return_tensors="pt"
    )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spm.model"))

    def encode(line):
        return [pieces.piece_to_id(piece) for piece in pieces.encode_as_pieces(line)]

    google = []
    for reference, translation in zip(map(encode, references), map(encode, translations), strict=True):
        while len(reference) + len(translation) > 512 - 3:
            (reference if len(reference) > len(translation) else translation).pop()
        first, second = [pieces["[CLS]"], *reference, pieces["[SEP]"]], [*translation, pieces["[SEP]"]]
        segments = [0] * len(first) + [1] * len(second)
        google.append(
            model(torch.tensor([first + second]), token_type_ids=torch.tensor([segments])).logits.item()
        )
    return {"bleurt": model(**inputs).logits.flatten().tolist(), "google": google}


def comet_scores(folder, triples):
    """By `predict`, on lines stripped as `comet-score` strips them."""
    samples = [dict(zip(["src", "mt", "ref"], map(str.strip, triple), strict=True)) for triple in triples]
    model = comet.load_from_checkpoint(folder / "checkpoints" / "model.ckpt")
    return model.predict(samples, gpus=0, progress_bar=False).scores


def other_forms(root, triples):
    """The worker's scores for the other forms that a good checkpoint takes."""
    safe = shutil.copytree(root / "bleurt", root / "safe", ignore=shutil.ignore_patterns("*.bin"))
    BleurtForSequenceClassification.from_pretrained(root / "bleurt").save_pretrained(safe)
    publish(safe, "tiny/bleurt")
    patched = shutil.copytree(root / "comet", root / "patched")
    shutil.copytree(root / "encoder", patched / "own-encoder")
    hparams = yaml.safe_load((patched / "hparams.yaml").read_text())
    hparams.update(layer_transformation="sparsemax_patch", pretrained_model="own-encoder")
    (patched / "hparams.yaml").write_text(yaml.safe_dump(hparams))

    def ours(metric, name):
        return list(map(float, worker.score(worker.fetch(metric, name)["checkpoint"], triples, "cpu")))

    return {
        "our safetensors": ours("bleurt", "tiny/bleurt"),
        "our patched": ours("comet", str(patched)),
        "patched": comet_scores(patched, triples),
    }


def refusals(root, metric, file, last_bias):
    """What the worker says of each way to spoil the weights."""
    good = torch.load(root / metric / file)
    weights = good.get("state_dict", good)
    spoiled = {
        "missing": {name: value for name, value in weights.items() if name != last_bias},
        "spare": weights | {"one.more.layer": torch.zeros(1)},
        "shape": weights | {last_bias: torch.zeros(3)},
        "nan": weights | {last_bias: torch.tensor([torch.nan])},
        "code": weights | {last_bias: MakesFolder(root / "code-ran")},
        "cut": weights,
    }
    messages = {}
    for fault, content in spoiled.items():
        folder = shutil.copytree(root / metric, root / f"{metric}-{fault}")
        torch.save(good | {"state_dict": content} if metric == "comet" else content, folder / file)
        if fault == "cut":
            os.truncate(folder / file, 5000)
        try:
            worker.fetch(metric, str(folder))
            messages[fault] = "accepted"
        except UserError as error:
            messages[fault] = str(error)
    return messages


def main(root):
    gc.freeze()
    torch.manual_seed(0)
    triples = json.loads((root / "triples.json").read_bytes())
    build_bleurt(root / "bleurt", triples)
    build_encoder(root / "encoder", triples)
    publish(root / "encoder", ENCODER)
    build_comet(root / "comet")
    publish(root / "comet", "tiny/comet")
    expected = {
        **bleurt_scores(root / "bleurt", triples),
        "comet": comet_scores(root / "comet", triples),
        **other_forms(root, triples),
        "refusals": {
            "bleurt": refusals(root, "bleurt", "pytorch_model.bin", "classifier.bias"),
            "comet": refusals(root, "comet", "checkpoints/model.ckpt", "estimator.ff.6.bias"),
        },
    }
    (root / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
