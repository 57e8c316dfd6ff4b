"""The comparison with other engines survives their failures."""

import pytest

import timing
from contenders import Contender, CTranslate2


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
