"""Decoding the non-autoregressive model."""

import json
import math
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.models import Model
from amortized_nmt.search.network import Network
from amortized_nmt.search.refinement import LONGEST, first_pass_scores, least_sure, masked_canvas, refine
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.tokens import EOS, RESERVED_IDS, length_cap
from amortized_nmt.translator import Translator
from stock_fairseq import StockModel
from tiny import assert_refused, command


def best(network, sources, *arguments, **options):
    return [each.candidates[0] for each in refine(network, sources, *arguments, **options)]


@pytest.fixture(scope="module", params=["pre-norm, tied", "post-norm, untied"])
def model(request, nat, corpus, tmp_path_factory):
    if request.param == "pre-norm, tied":
        return nat
    form, folder = {"pre_norm": False, "tied_embeddings": "none"}, tmp_path_factory.mktemp("nat") / "model"
    untied = Model(corpus.pretrain(folder, form, max_updates=150, learning_rate=5e-3), any_kind=True)
    assert not torch.equal(untied.network.source_embeddings, untied.network.target_embeddings)
    return untied


@pytest.mark.parametrize("length_beam", [1, 2, 5])
@pytest.mark.parametrize("passes", [1, 4, 10])
def test_outputs_and_scores_are_stock_fairseqs(model, sources, passes, length_beam):
    ours = best(model.network, sources, passes, length_beam)
    theirs = StockModel(model.folder).refine(sources, passes, length_beam, batch_sentences=8)
    assert [each.tokens for each in ours] == [each.tokens for each in theirs]
    assert [each.forward for each in ours] == pytest.approx([each.forward for each in theirs], abs=1e-3)


def test_the_model_reads_its_source_and_passes_matter(nat, sources):
    outputs = [[tuple(each.tokens) for each in best(nat.network, sources, passes)] for passes in (1, 4, 10)]
    assert len(set(outputs[0])) > 20
    assert outputs[0] != outputs[1] != outputs[2]


def test_outputs_do_not_depend_on_batches_or_order(nat, sources):
    together = [each.tokens for each in best(nat.network, sources, 4, 3)]
    assert [each.tokens for each in best(nat.network, sources[::-1], 4, 3, batch_tokens=8)] == together[::-1]


def test_the_first_pass_scores_its_own_output_as_it_did_in_decoding(nat, sources):
    found = best(nat.network, sources, 1)
    scores = first_pass_scores(nat.network, [*sources, []], [*(each.tokens for each in found), []])
    assert scores == pytest.approx([*(each.forward for each in found), 0], abs=1e-3)


def test_only_masked_positions_reach_the_output_layer_and_the_source_is_projected_once(
    nat, sources, monkeypatch
):
    rows, projections = [], []
    output, project = Network.log_probabilities, Network.keys_and_values
    monkeypatch.setattr(Network, "log_probabilities", lambda self, x: rows.append(len(x)) or output(self, x))
    monkeypatch.setattr(Network, "keys_and_values", lambda *given: projections.append(1) or project(*given))
    length = len(best(nat.network, sources[:1], 4)[0].tokens)
    assert rows == [length, length * 3 // 4, length // 2, length // 4]
    assert len(projections) == 1


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 12), st.data())
def test_the_least_sure_are_words_and_the_lowest(lengths, passes, data):
    done, canvas = data.draw(st.integers(0, passes - 1)), masked_canvas(torch.tensor(lengths))
    # Ties, and a certainty equal to that of the ends and padding.
    confidences = -torch.randint(3, canvas.shape, generator=torch.Generator().manual_seed(passes)).float()
    words = canvas == 3
    masked = least_sure(confidences * words, words, done, passes)
    assert not (masked & ~words).any()
    for length, chosen, others, row in zip(lengths, masked, words & ~masked, confidences, strict=True):
        assert 0 <= length * (passes - done) / passes - int(chosen.sum()) <= 1
        assert max(row[chosen], default=-math.inf) <= min(row[others], default=math.inf)


def altered(nat, folder, length_class=None, token=None, **description):
    """A copy that always predicts this class of length, or this token."""
    shutil.copytree(nat.folder, folder)
    weights = {name: weight.clone() for name, weight in read_weights(folder).items()}
    for stack, head, wanted in [
        ("encoder", "embed_length", length_class),
        ("decoder", "output_projection", token),
    ]:
        if wanted is not None:
            weights[f"{stack}.layer_norm.weight"].zero_()
            weights[f"{stack}.layer_norm.bias"] = torch.eye(32)[0]
            weights[f"decoder.{head}.weight"][wanted, 0] = 100
    torch.save({"model": weights}, folder / "model.pt")
    write_json(folder / "model.json", read_json(folder / "model.json") | description)
    return folder


@pytest.mark.parametrize("length_class", [0, 1, 2])
@pytest.mark.parametrize("length_beam", [1, 3])
def test_a_predicted_length_of_zero_gives_a_word_and_a_warning(
    nat, tmp_path, caplog, length_class, length_beam
):
    translator = Translator([altered(nat, tmp_path / "model", length_class)], length_beam)
    empty, found = translator.search(["", "Der Mann schläft."], "in.de", first_line=7)
    assert [each.tokens for each in empty] == [[]]
    assert [len(each.tokens) for each in found] == [1]
    assert translator.text_of(found[0])
    assert [each.message[:48] for each in caplog.records] == [
        "warning: in.de, line 8, has a predicted length o"
    ]


def test_a_sentence_past_the_length_head_gives_one_line_and_a_warning(nat, tmp_path):
    folder = altered(nat, tmp_path / "model", max_length=1000)
    done = command("amortized-nmt", "translate", folder, stdin=("Der Mann.\n" + "Die Frau " * 200).encode())
    assert done.returncode == 0
    assert [bool(line) for line in done.stdout.split("\n")] == [True, True, False]
    assert done.stderr.count("warning") == 1
    assert "line 2, may need more than the 253 subwords" in done.stderr


def test_a_full_length_head_warns_and_both_caps_hold(nat, tmp_path, caplog):
    translator = Translator([altered(nat, tmp_path / "model", 255, max_length=250)], 5, passes=1)
    short, long = translator.search(["Mann", "Mann " * 240], "in.de")
    assert [len(each.tokens) for each in short] == [length_cap(len(nat.vocabulary.encode("Mann")))]
    assert sorted(len(each.tokens) for each in long) == [LONGEST - 2, LONGEST - 1, LONGEST]
    assert len(caplog.records) == 2


@pytest.mark.parametrize("favourite", ["blank", "EOS"])
def test_a_translation_is_never_blank_and_has_no_control_token(nat, lines, tmp_path, favourite):
    token = nat.description.blank_tokens[0] if favourite == "blank" else EOS
    translator = Translator([altered(nat, tmp_path / "model", token=token)], 2)
    for candidates in translator.search(lines[:5], "in.de"):
        assert all(translator.text_of(each) and min(each.tokens) >= RESERVED_IDS for each in candidates)


def test_damaged_weights_are_refused_and_scores_that_overflow_fail(nat, sources, tmp_path):
    weights, folder = read_weights(nat.folder), altered(nat, tmp_path / "model")
    weights["decoder.layer_norm.weight"][:] = 3e38
    with pytest.raises(ExpectedError, match="scores are not finite"):
        refine(Network(weights, 2, True), sources, 3)
    weights["decoder.layers.0.fc1.bias"][0] = math.nan
    torch.save({"model": weights}, folder / "model.pt")
    with pytest.raises(UserError, match="weights are not finite"):
        Model(folder, any_kind=True)


def test_translate_takes_passes_and_a_length_beam(nat, corpus, sources, tmp_path):
    text, stock = corpus.texts["test"][0].read_bytes(), StockModel(nat.folder)
    for words, passes, length_beam in [([], 10, 1), (["--passes", 2, "--beam", 3], 2, 3)]:
        done = command(
            "amortized-nmt", "translate", nat.folder, *words, "--nbest", tmp_path / "n", stdin=text
        )
        theirs = stock.refine(sources, passes, length_beam, 8)
        assert done.stdout.splitlines() == [nat.vocabulary.decode(each.tokens) for each in theirs]
        assert {len(json.loads(line)) for line in read_lines(tmp_path / "n")} == {length_beam}


def test_a_model_of_the_wrong_kind_is_refused(nat, forward, reverse, tmp_path):
    assert_refused(
        command("amortized-nmt", "translate", forward.folder, "--passes", 2), "no number of passes"
    )
    for models in ([nat.folder, reverse.folder], [forward.folder, nat.folder]):
        with pytest.raises(UserError, match="nat is non-autoregressive"):
            Translator(models, 5)
    with pytest.raises(UserError, match="at most 64"):
        Translator([nat.folder], 65)
    with pytest.raises(UserError, match="not of the kind"):
        Model(altered(nat, tmp_path / "model", kind="autoregressive"))


def test_only_the_new_kind_of_model_has_the_new_format(nat, forward):
    assert read_json(nat.folder / "model.json")["format_version"] == 2
    fields = read_json(forward.folder / "model.json")
    assert fields["format_version"] == 1
    assert "kind" not in fields
