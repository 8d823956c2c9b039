"""Pickles outlive the private modules of the release that wrote them."""

import importlib
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pickled_cases
import pytest
from stored_cases import assert_same

import ranvier

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("writer", ["0.1.0", "this release"])
def test_a_pickle_opens_whole(writer):
    want = pickled_cases.version_1()
    old = (FIXTURES / "version_1.pickle").read_bytes()
    got = pickle.loads(old if writer == "0.1.0" else pickle.dumps(want))
    for pair in zip(got["pytrees"], want["pytrees"], strict=True):
        # A TCSR is pickled by rows, whichever way it is held.
        assert_same(*(x.todense() if isinstance(x, ranvier.TCSR) else x for x in pair))
    assert got["equal"] == want["equal"]
    assert got["result"].to_dict() == want["result"].to_dict()
    assert type(got["compiler"]) is ranvier.CPPBackend
    assert [(type(e), e.args) for e in got["errors"][1:]] == [
        (ranvier.MathError, ("a",)),
        (ranvier.FileFormatError, ("b",)),
    ]
    assert type(got["errors"][0]) is type(want["errors"][0])
    assert_same(jax.tree.leaves(got["cell"]), jax.tree.leaves(want["cell"]))
    inputs = np.ones((1, 3, 2), np.float32)
    assert_same(got["cell"](inputs), want["cell"](inputs))


def test_an_old_path_is_found_before_ranvier_is_imported():
    old = b"cranvier._files.store.archive\nsave\n."
    script = (
        f"import pickle; found = pickle.loads({old}); import ranvier as r; assert found is r.save"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_checkpoint_finds_a_class_that_has_moved():
    assert_same(
        ranvier.load(FIXTURES / "version_1_info.npz"), pickled_cases.version_1()["pytrees"][-2]
    )


@pytest.mark.parametrize(
    "path", ["", ".random", ".simulation", ".sharding", ".pararnn", ".layout", ".plot"]
)
def test_new_pickles_name_public_paths(path):
    module = importlib.import_module(f"ranvier{path}")
    values = [getattr(module, name) for name in module.__all__]
    named = [value for value in values if inspect.isclass(value) or inspect.isfunction(value)]
    assert {value.__module__ for value in named} == {module.__name__}
    assert pickle.loads(pickle.dumps(named)) == named
