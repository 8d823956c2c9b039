"""The manual's page, the example and the alias, as users run them."""

import runpy
import subprocess
import sys
from pathlib import Path

import manual
import pytest

import ranvier

ROOT = Path(__file__).parents[3]
pytestmark = pytest.mark.slow


def test_the_manual_runs():
    names = manual.run("parallel-rnn.md")
    assert names["gradient"].A.value.any() and names["states"].shape == (2, 1000, 6)


def test_the_example_reaches_one_loss_in_both_modes():
    modes = ("sequential", "parallel")
    assert runpy.run_path(str(ROOT / "examples/long_memory.py"))["main"](modes) == 0


def test_a_kernels_backends_agree_on_its_benchmark():
    kernel = ranvier.pararnn.parallel_reduce_block_diag_p
    result = kernel.benchmark(platform="cpu", n_warmup=0, n_runs=1, catch_errors=False)
    assert [record.success for record in result.records] == [True, True]


ALIASED = """
import importlib.util, sys
import jax, numpy as np, ranvier
from ranvier import pararnn as own
ranvier.alias_as_brainevent()
import brainevent
assert "brainstate" not in sys.modules
from brainevent.pararnn import LSTMCIFGDiagMH, parallel_rnn
assert brainevent.pararnn.parallel_rnn is own.parallel_rnn
if importlib.util.find_spec("brainstate") is None:
    assert LSTMCIFGDiagMH is own.LSTMCIFGDiagMH
    sys.exit()
import brainstate
x = np.ones((1, 5, 2), "f")
module, cell = LSTMCIFGDiagMH(2, 4, mode="fused"), own.LSTMCIFGDiagMH(2, 4, mode="fused")
assert isinstance(module, brainstate.nn.Module)
states = module.states(brainstate.ParamState)
found = brainstate.transform.jit(brainstate.transform.grad(lambda: module(x).sum(), states))()
expected = jax.jit(jax.grad(lambda cell: cell(x).sum()))(cell)
for name in "ABCb":
    np.testing.assert_allclose(found[name,], getattr(expected, name).value, rtol=1e-5)
"""


def test_the_alias_gives_brainstate_modules_where_it_can():
    subprocess.run([sys.executable, "-c", ALIASED], check=True, timeout=300)
