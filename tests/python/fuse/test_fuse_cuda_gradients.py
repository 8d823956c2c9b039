"""The two loops of a gradient on a GPU: under the emulator, through NVRTC, and when they fail."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_cuda_cases import GRADIENTS
from fuse_emulator import MODES, SANITIZED, run_emulated
from fuse_training import assert_close, network, through_events
from jax import lax
from test_fuse_gradients import sparse_loss

import ranvier as rv
from ranvier._fuse import loop
from ranvier._fuse.program import Program
from ranvier._runtime import cuda

ONE, SEVERAL, DEVICE = MODES
Shape = jax.ShapeDtypeStruct
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "batch", "mode", "flags"),
    [
        ("events", 32, ONE, ()),
        slow("events", 32, DEVICE, SANITIZED),
        slow("events", 3, SEVERAL, SANITIZED),
        slow("matmul", 3, SEVERAL, ()),
        slow("matmul", 3, ONE, ()),
        slow("matmul", 32, ONE, SANITIZED),
        slow("sparse", 32, ONE, SANITIZED),
        slow("sparse", 3, SEVERAL, SANITIZED),
        slow("sparse", 1, DEVICE, ()),
    ],
)
def test_a_gradient_equals_the_cpus(name, batch, mode, flags, monkeypatch):
    groups = []

    def emulated(fused, *operands):
        groups.append(fused.program.gpu_plan().counts["groups"])
        first, *others = run_emulated(fused, operands, MODES[mode], flags)
        for results in others:
            assert_close(results, first)
        return list(map(jnp.asarray, first))

    with jax.enable_x64():
        run, *args = GRADIENTS[name](batch)
        expected = jax.jit(functools.partial(run, scan=lax.scan))(*args)
        assert all(np.isfinite(x).all() and np.any(x) for x in jax.tree.leaves(expected))
        monkeypatch.setattr(loop, "_compiled", emulated)
        with jax.disable_jit():
            assert_close(run(*args, scan=rv.fused_scan), expected)
    assert groups == [32 if batch == 32 else 1] * 2


@pytest.fixture
def lower(monkeypatch):
    """Lowers a gradient for CUDA, and gives its text and the programs of its fused loops."""
    programs = []

    def load(program):
        scratch_bytes = program.gpu_plan().counts["scratch_bytes"]
        programs.append(program)
        return scratch_bytes

    def lower(loss, *args):
        traced = jax.jit(jax.value_and_grad(loss)).trace(*args)
        return traced.lower(lowering_platforms=("cuda",)).as_text(), programs

    monkeypatch.setattr(Program, "load_on_gpus", load)
    return lower


def dense(inputs, hidden, steps, batch, product=through_events):
    shapes = {"in": (inputs, hidden), "rec": (hidden, hidden), "out": (hidden, 20)}
    floats = functools.partial(Shape, dtype=np.float32)
    p = {name: floats(shape) for name, shape in shapes.items()} | {"tau": floats((hidden,))}
    return (
        network(rv.fused_scan, product),
        p,
        floats((batch, hidden)),
        floats((steps, batch, inputs)),
    )


def sparse(batch):
    loss = functools.partial(sparse_loss, rv.fused_scan, steps=500, batch=batch)
    return loss, Shape((4000, 80), np.float32), Shape((4000, 80), np.int32)


# Each with the groups of its forward and of its backward loop.
BENCHMARKS = {
    "T1": (lambda: dense(700, 256, 250, 64), [64, 64]),
    "T1 with @": (lambda: dense(700, 256, 250, 64, jnp.matmul), [1, 64]),
    "T2": (lambda: dense(140, 128, 100, 128), [128, 128]),
    "T2 with @": (lambda: dense(140, 128, 100, 128, jnp.matmul), [128, 128]),
    "T4": (lambda: sparse(()), [1, 1]),
    "T4 in a batch": (lambda: sparse((16,)), [16, 1]),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_plans_of_a_benchmark(name, lower):
    make, groups = BENCHMARKS[name]
    _, programs = lower(*make())
    assert [x.gpu_plan().counts["groups"] for x in programs] == groups
    for program, count in zip(programs, groups, strict=True):
        assert (f"trials go in {count} groups" in program.gpu_plan().description) == (count > 1)


@pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")
@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        (name, sm) if (name, sm) == ("T1", 90) else slow(name, sm)
        for name in BENCHMARKS
        for sm in (80, 90)
    ],
)
def test_a_benchmark_compiles_without_spills(name, architecture, lower):
    for program in lower(*BENCHMARKS[name][0]())[1]:
        lines = [x for x in program.compiler_report(architecture).splitlines() if "spill" in x]
        assert lines
        assert all(" 0 bytes stack frame, 0 bytes spill stores" in x for x in lines), lines


def test_groups_are_fewer_where_their_sums_would_be_large(lower):
    backward = lower(*dense(3000, 128, 10, 128))[1][1].gpu_plan().counts
    assert 1 < backward["groups"] < 128
    assert backward["scratch_bytes"] < 129 << 20


def test_a_gradient_that_a_gpu_cannot_fuse_falls_back_with_one_warning(lower):
    def loss(gain):
        def step(v, _):
            return lax.fori_loop(0, 50, lambda _, v: jnp.sin(v * gain), v), None

        return rv.fused_scan(step, jnp.ones(9), length=4)[0].sum()

    with warnings.catch_warnings(record=True, action="always") as said:
        text, programs = lower(loss, 0.5)
    assert [x.category for x in said] == [rv.PerformanceWarning]
    assert "On a GPU, fused_scan cannot fuse `lax.fori_loop`" in str(said[0].message)
    assert not programs
    assert "stablehlo.while" in text
