import os
import shutil

import pytest
import torch
from hypothesis import settings

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.importing.transformer import import_checkpoint
from amortized_nmt.models import Model
from amortized_nmt.search.kernels import load_kernels
from builds import USABLE
from school import School
from stock_commands import StockModels
from tiny import TinyCorpus, command
from workflows import ODD_NAMES, ODD_REFERENCES, ODD_SOURCES, OWN_REVERSE, change_config, run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for commands: the other core has tests of its own


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share the smoke study stay in one process, and so do those that share the tiny models."""
    for item in items:
        shared = [name for name in ("study", "corpus") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.name))


@pytest.fixture(scope="module", params=[(name, threads) for name in USABLE for threads in (1, 3)], ids=str)
def kernels(request):
    name, threads = request.param
    loaded = load_kernels(name)
    assert loaded, "run `make setup`"
    torch.set_num_threads(threads)
    loaded.instructions, loaded.pairs_inputs = name, threads == 1  # both kinds of product, on any processor
    yield loaded
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return TinyCorpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def forward(corpus):
    """Pre-norm, with all embeddings tied."""
    return Model(corpus.train(corpus.folder / "forward", max_updates=450))


@pytest.fixture(scope="session")
def reverse(corpus):
    """Post-norm, with no embeddings tied, so that the two teachers cover both forms."""
    form = {"pre_norm": False, "tied_embeddings": "none"}
    return Model(
        corpus.train(corpus.folder / "reverse", ["en", "de"], form, max_updates=300, learning_rate=5e-3)
    )


@pytest.fixture(scope="session")
def nat(corpus):
    return Model(corpus.pretrain(corpus.folder / "nat", max_updates=400), any_kind=True)


@pytest.fixture(scope="session")
def stock(corpus, tmp_path_factory):
    return StockModels(corpus, tmp_path_factory.mktemp("stock"))


@pytest.fixture(scope="session")
def imported(stock):
    """Model folders, by the names of `stock`."""
    folders = {name: stock.folder / "imported" / name for name in ("forward", "reverse", "pieces", "lm")}
    for name, folder in folders.items():
        import_checkpoint(**stock.files(name), output=folder)
    return folders


@pytest.fixture(scope="session")
def language_model(corpus):
    return Model(corpus.train_language_model(corpus.folder / "lm"), any_kind=True)


@pytest.fixture(scope="session")
def school(corpus, forward, reverse, tmp_path_factory):
    return School(corpus, forward, reverse, tmp_path_factory.mktemp("school"))


@pytest.fixture(scope="session")
def lines(corpus):
    return list(read_lines(corpus.texts["test"][0]))


@pytest.fixture(scope="session")
def sources(forward, lines):
    return forward.encode_sources(lines, "test")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The smoke study, run in a folder with an awkward name. Its teachers differ in shape."""
    folder = tmp_path_factory.mktemp("workflow") / "it's a $study"
    assert command("amortized-nmt", "init", folder, "--preset", "smoke").returncode == 0
    write_lines(folder / ODD_NAMES[0], ODD_SOURCES)
    write_lines(folder / ODD_NAMES[1], ODD_REFERENCES)
    change_config(folder, lambda config: config["corpus"].update(more_tests={"odd": ODD_NAMES}))
    change_config(folder, lambda config: config.update(reverse=OWN_REVERSE))
    done = run(folder)
    assert done.returncode == 0, done.stderr
    (folder / "stderr.txt").write_text(done.stderr)
    return folder


@pytest.fixture
def results(study):
    return study / "results" / "smoke"


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "copy")
