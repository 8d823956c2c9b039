"""What needs no GPU: plans for full-size networks, NVRTC's verdict on them, and lowering."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_cuda_cases import CASES, every_function, random_step
from fused_plans import program_of
from jax import lax

import ranvier as rv
from ranvier import simulation
from ranvier._fuse.program import Program, Target
from ranvier._runtime import cuda
from ranvier.models._networks import coba, microcircuit

needs_nvrtc = pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")
Shape = jax.ShapeDtypeStruct


def coba_of(n):
    def run(targets, state):
        matrices = [rv.FixedNumPerPre((jnp.float32(1), x), shape=(len(x), n)) for x in targets]
        return lax.scan(lambda s, _: (coba.step(matrices, s), None), state, length=2)

    state = jax.tree.map(lambda x: Shape((n,), x.dtype), coba.build(10, 0)[1])
    return program_of(run, [Shape((rows, 80), np.int32) for rows in (n * 4 // 5, n // 5)], state)


def full_microcircuit(n=77_169, entries=298_880_968):
    def run(weights, targets, delays, indptr, v):
        matrix = rv.CSR((weights, targets, indptr), shape=(n, n))
        synapses = simulation.DelayedMatrix(matrix, delays, 56)
        params = microcircuit.Params(synapses, v.astype(np.uint32), v, v)
        queue = simulation.Queue.empty(n, 56, np.float32)
        state = microcircuit.State(v, v, v.astype(np.int32), queue, simulation.Clock.at(0))

        def step(carry, _):
            carry = microcircuit.step(params, *carry, seed=0, scale=1.0)
            return carry, simulation.record(carry[1])

        return lax.scan(step, (state, v > 0), length=2)

    per_synapse = [Shape((entries,), dtype) for dtype in (np.float32, np.int32, np.uint8)]
    return program_of(run, *per_synapse, Shape((n + 1,), np.int32), Shape((n,), np.float32))


def dense_trials(trials=64, n=8192):
    def run(weights, v):
        def step(v, _):
            return jnp.where(v > 1, 0, v * 0.9) + rv.BinaryArray(v > 1) @ weights, None

        return lax.scan(step, v, length=2)

    return program_of(run, Shape((n, n), np.float32), Shape((trials, n), np.float32))


NETWORKS = {
    "small": (lambda: coba_of(4000), {"blocks": 1, "barriers": 1, "state_in_registers": 68000}),
    "large": (
        lambda: coba_of(400_000),
        {"blocks": 132, "barriers": 1, "state_in_device_memory": 0},
    ),
    "huge": (lambda: coba_of(20_000_000), {"blocks": 132, "barriers": 1, "state_in_registers": 0}),
    "dense trials": (dense_trials, {"groups": 1}, "push_tiled_dense"),
    "groups": (lambda: dense_trials(256, 512), {"groups": 128, "state_in_device_memory": 0}),
    "microcircuit": (full_microcircuit, {"blocks": 132, "barriers": 2}, "walk_listed_events"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_plan_of_a_benchmark(name):
    make, counts, *kernels = NETWORKS[name]
    plan = make().gpu_plan()
    assert {key: plan.counts[key] for key in counts} == counts
    assert all(kernel in plan.source for kernel in kernels)
    assert not re.search(r"\b(for|while) \(", plan.source)
    on_a_small_gpu = make().gpu_plan(Target(multiprocessors=5))
    assert on_a_small_gpu.counts["scratch_bytes"] == plan.counts["scratch_bytes"]


@needs_nvrtc
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_benchmark_compiles_without_spills(name, architecture):
    report = NETWORKS[name][0]().compiler_report(architecture)
    assert " 0 bytes stack frame, 0 bytes spill stores" in report


QUICK = ["reductions", "scatters_in_order", "plasticity", "rules_on_long_rows"]


@needs_nvrtc
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in CASES]
)
def test_a_case_compiles(name):
    architecture = 80 + 10 * (list(CASES).index(name) % 2)
    assert "ranvier_loop" in program_of(*CASES[name]()).compiler_report(architecture)


@needs_nvrtc
@pytest.mark.parametrize("architecture", [80, pytest.param(90, marks=pytest.mark.slow)])
def test_every_function_compiles(architecture):
    with jax.enable_x64():
        program = program_of(*every_function())
    assert "ranvier_loop" in program.compiler_report(architecture)


@needs_nvrtc
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_random_step_compiles(seed):
    assert "ranvier_loop" in program_of(*random_step(seed)).compiler_report(80 + seed % 2 * 10)


def test_clipping_costs_no_barrier_in_later_steps():
    def plan(*bounds):
        def run(weights, targets, events):
            def step(weights, x):
                matrix = rv.FixedNumPerPre((weights, targets), shape=(10**5, 10**5))
                return matrix.update_on_pre(x, x * 0.5, *bounds).data, None

            return lax.scan(step, weights, events)

        arrays = [Shape((10**5, 80), dtype) for dtype in (np.float32, np.int32)]
        return program_of(run, *arrays, Shape((3, 10**5), bool)).gpu_plan()

    clipped = plan(0, 1)
    assert "clip_if_bounds_changed" in clipped.source
    assert "finish_product" not in clipped.source
    assert clipped.counts["barriers"] == plan().counts["barriers"]


def test_a_loop_lowers_to_the_cuda_handler(monkeypatch):
    monkeypatch.setattr(Program, "load_on_gpus", lambda own: own.gpu_plan().counts["scratch_bytes"])
    run = jax.jit(lambda x: rv.fused_scan(lambda c, _: (c[::-1], None), x, length=3))
    text = run.trace(jnp.ones(1000)).lower(lowering_platforms=("cuda",)).as_text()
    assert "@ranvier_cuda_fused_loop" in text
    assert "tensor<8192xui8>" in text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"given": jnp.ones((2, 5))}, "argument 0 has 10 elements of float32, not 3 x 5"),
        ({"given": jnp.ones((3, 5), np.int32)}, "15 elements of int32, not 3 x 5 of float32"),
        ({"result": (3, 4)}, "result 0 has 12 elements"),
        ({"scratch": 0}, "scratch memory has 0 bytes"),
        ({"steps": -1}, "'loop' is malformed"),
        ({"steps": 2**62}, "argument 0 has 15 elements"),
        ({"edit": lambda words: words + (np.arange(len(words)) == 0)}, "by another release"),
        ({"edit": lambda words: words[:-1]}, "cut short"),
    ],
)
def test_the_handler_checks_its_buffers(change, words):
    program = program_of(lambda xs: lax.scan(lambda _, x: (None, -x), None, xs), jnp.ones((3, 5)))
    target, scratch = program.prepare("cpu")
    sound = {"given": jnp.ones((3, 5)), "result": (3, 5), "scratch": scratch, "steps": 3}

    def call(given, result, scratch, steps, edit=np.asarray):
        attributes = {"program": edit(program.words), "loop": np.array([steps, 0, 0])}
        attributes["packed"] = attributes["read_first"] = np.zeros(0, np.int64)
        results = Shape(result, np.float32), Shape((scratch,), np.uint8)
        with jax.enable_x64():
            return jax.ffi.ffi_call(target, results)(given, np.zeros(0, np.uint8), **attributes)[0]

    with pytest.raises(Exception, match=words):
        jax.block_until_ready(call(**sound | change))
    assert (call(**sound) == -1).all()
