"""The comparison with other engines survives their failures."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

import timing
from amortized_nmt.exporting.conversion import convert
from amortized_nmt.search.kernels import KERNELS
from amortized_nmt.search.scoring import forced_scores
from contenders import Contender, CTranslate2, Ours, Task
from operations import _onednn_int8


def test_tuning_backs_away_from_batches_that_do_not_fit(monkeypatch):
    def run(size):
        if size > 100:
            raise RuntimeError("CUDA failed with error out of memory")
        return 1 / size

    monkeypatch.setattr(timing, "seconds_for", lambda run: run())
    assert timing.best_size(run, 1024) == timing.best_size(run, 4, brief=1) == 64
    with pytest.raises(RuntimeError, match="out of memory"):
        timing.best_size(lambda _: run(101), 8)


def test_a_peer_that_cannot_load_is_named_and_left_out(tmp_path, capsys):
    assert not Contender(CTranslate2, [tmp_path, tmp_path], "int8", "cpu", 1).loaded()
    assert "CTranslate2 in int8 is left out" in capsys.readouterr().out


def test_a_contender_whose_process_died_between_tasks_has_failed(capsys):
    contender = Contender.__new__(Contender)
    contender.kind, contender.precision, contender.failed = Ours, "fp32", False
    contender._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    assert contender._process.submit(os._exit, 1).exception()
    assert contender.ask(os.getpid) is None and contender.failed
    assert "its process has died" in capsys.readouterr().out


@pytest.mark.skipif(not KERNELS, reason="int8 is for x86-64")
def test_the_int8_peak_times_a_whole_product_of_onednn():
    run = _onednn_int8(64)
    inputs, product = run.args[0].float(), run()
    assert torch.equal(product, inputs @ run.args[3].to_dense().float())


def test_a_jobs_peak_memory_is_not_its_parents(tmp_path):
    held = b"x" * 2**28
    (source := tmp_path / "source").write_text("Ja\n")
    _, peak = timing.measure_job("copy", tmp_path / "log", sources=[source], copy=tmp_path / "copy")
    assert 5 < peak < len(held) / 2**20


def test_ctranslate2_returns_each_sentences_own_list_with_its_own_scores(forward, reverse, sources, tmp_path):
    folders, task = [forward.folder, reverse.folder], Task(sources[:7], 3, 0.5, None)
    for folder in folders:
        convert(folder, "fp32", tmp_path / folder.name)
    theirs = CTranslate2([tmp_path / folder.name for folder in folders], "fp32", "cpu").lists(task)
    for source, own in zip(task.sources, theirs, strict=True):
        outputs, forwards, reverses = zip(*(each[:3] for each in own), strict=True)
        assert forwards == pytest.approx(forced_scores(forward.network, [source] * 3, outputs), abs=0.1)
        assert reverses == pytest.approx(forced_scores(reverse.network, outputs, [source] * 3), abs=1e-3)
