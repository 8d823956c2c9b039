"""The CUDA handlers on what Python lowers for them, against the CPU's results.

Each test runs this file as a program, which has a stand-in GPU.
"""

import functools
import re
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stand_in_gpu
from cuda_cases import PER_SYNAPSE, PULL, PUSH, Case

import ranvier
from ranvier import layout, pararnn
from ranvier._matrices.generated import exports
from ranvier._product import packing, primitive
from ranvier._product.spec import Format, Reading, WeightKind


def draw(*shape, dtype=np.float32):
    """Multiples of 1/16, whose sums are exact in any order."""
    return (np.random.default_rng(shape).integers(-8, 9, shape) / 16).astype(dtype)


def with_gradients(function):
    def both(*args):
        result, pull = jax.vjp(function, *args)
        return result, pull(result)

    return both


def product():
    for case in (
        Case(PUSH, options=("delays", "permutation")),
        Case(PUSH, length=0),
        Case(PUSH, Format.COORDINATE, groups=2, dtype="float16", options=("listed", "accumulate")),
        Case(PUSH, Format.GENERATED, Reading.BITS, weight_kind=WeightKind.SHARED),
        Case(PULL, cols=999, longest=3000, batch=3, dtype="float64", index="int64"),
        Case(PULL, Format.DENSE, col_reading=Reading.EVENTS),
        Case(PER_SYNAPSE, Format.FIXED, batch=5, options=("accumulate", "bounded")),
    ):
        spec, arrays = case.draw()
        yield functools.partial(primitive.bind, spec), arrays
    # Both the product and its gradient by the weights go in tiles.
    spikes = draw(130, 2050) == 0.5
    yield with_gradients(lambda w: ranvier.BinaryArray(spikes) @ w), np.sign(draw(2050, 256))


def bitpack():
    yield lambda x: packing.pack(x, 1), draw(2, 70, 3)
    yield lambda x: packing.pack(x, 0), draw(33) > 0


def compact():
    yield packing.compact, draw(1) > 0
    yield jax.vmap(packing.compact), draw(2, 2100, 3)


def generated_dense():
    generators = np.uint32([[seed, 9, np.float32(0.3).view(np.uint32)] for seed in (1, 2)])
    for kind, given in ((WeightKind.SHARED, generators[0]), (WeightKind.UNIFORM, generators)):
        yield (
            functools.partial(exports._dense_p.bind, shape=(7, 99), kind=kind, backend=None),
            given,
        )


def linear_scan():
    for steps in (5, 40_000):  # Only the second needs scratch memory.
        yield (
            with_gradients(pararnn.parallel_reduce_diag),
            draw(1, steps, 1),
            draw(steps)[None, :, None],
        )
    yield pararnn.parallel_reduce_dense, draw(2, 40, 5, 5, dtype=float), draw(2, 40, 5, dtype=float)


def cell_pass():
    # The default reports a failure through a callback, which lowers only with a real GPU.
    config = pararnn.NewtonConfig(max_its=9, on_failure="nan")
    for kind, state in ((pararnn.GRUDiagMH, (2, 6)), (pararnn.LSTMCIFGDiagMH, (2, 2, 6))):
        cell = kind(4, 6, num_heads=2, mode="fused", newton_config=config)
        cell = jax.tree.map(lambda array: draw(*array.shape), cell)
        for keeps in (False, True):
            run = with_gradients(lambda cell, *args, keeps=keeps: cell(*args, return_state=keeps))
            yield run, cell, draw(2, 9, 4), draw(*state)


def layout_():
    def moves(x, empty, patch):
        x = layout.concat([x, empty, layout.write_slice(x, patch, (1, 2))], 0)
        return layout.permute(layout.pad(layout.roll(x, 3, 1), 2, "reflect"), (1, 0))

    yield with_gradients(moves), draw(20, 33), draw(0, 33), draw(3, 4)
    yield with_gradients(lambda x: layout.pad(x, 2, constant_values=5)), draw(0, 3)
    yield lambda x: layout.write_slice(x + 1, x + 1, (0, 0)), draw(3, 4)
    for dtype in (bool, jnp.int4, jnp.float8_e5m2, np.complex128):
        yield lambda x: layout.tril(layout.flip(x)), (8 * draw(5, 7)).astype(dtype)


def fused_loop():
    targets = np.random.default_rng(0).integers(300, size=(300, 9), dtype=np.int32)
    matrix = ranvier.FixedNumPerPre((draw(300, 9), targets), shape=(300, 300))

    def network(v, drives, gain):
        def step(v, drive):
            spikes = v > 0.25
            v = jnp.where(spikes, 0, v) + ranvier.BinaryArray(spikes) @ matrix + gain * drive
            return v, spikes.sum()

        return ranvier.fused_scan(step, v, drives, reverse=True)

    for gain in (np.float32(2), draw(300)):  # With the second, the carry does not alias its result.
        yield network, draw(300), draw(6, 300), gain


TARGETS = {
    cases.__name__.rstrip("_"): cases
    for cases in (
        product,
        bitpack,
        compact,
        generated_dense,
        linear_scan,
        cell_pass,
        layout_,
        fused_loop,
    )
}


def check(target, folder):
    gpu = stand_in_gpu.StandInGpu(folder)
    for number, (function, *args) in enumerate(TARGETS[target]()):
        print("case", number, flush=True)
        gpu.calls.clear()
        got, expected = gpu.run(function, *args), jax.jit(function)(*args)
        assert gpu.calls[f"ranvier_cuda_{target}"] > 0
        for ours, theirs in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
            ours, theirs = np.asarray(ours).astype(complex), np.asarray(theirs).astype(complex)
            # A GPU takes a recurrence's steps in another order.
            tolerance = 1e-5 if target in ("linear_scan", "cell_pass") else 0
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("stand_in_gpu")
    stand_in_gpu.build(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_handler_gives_the_cpus_results(target, folder):
    command = [sys.executable, "-X", "faulthandler", __file__, target, folder]
    run = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr


def test_every_handler_has_cases():
    source = "".join(path.read_text() for path in stand_in_gpu.ROOT.glob("src/**/xla/*.cc"))
    assert set(re.findall(r"XLA_FFI_Error\* ranvier_cuda_(\w+)", source)) == set(TARGETS)


if __name__ == "__main__":
    warnings.simplefilter("error", ranvier.PerformanceWarning)
    jax.config.update("jax_enable_x64", True)
    check(sys.argv[1], Path(sys.argv[2]))
