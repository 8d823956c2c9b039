"""The built-in kernels on a GPU, against the CPU's."""

import functools
import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda_cases import CASES, FLOATS, PER_SYNAPSE, PULL, PUSH, Case

import ranvier
from ranvier._matrices.generated import exports
from ranvier._product import packing, primitive
from ranvier._product.spec import Format, Primitive, Reading, WeightKind
from ranvier._runtime import cuda

pytestmark = pytest.mark.gpu

# Makes XLA record even the shortest run of kernels as a CUDA graph.
GRAPHS = {"xla_gpu_graph_min_graph_size": 1}


@pytest.fixture(autouse=True)
def natively():
    if reason := cuda.unavailable_reason():
        pytest.skip(reason)
    with jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("error", ranvier.PerformanceWarning)
        yield


def on(platform, function, *arguments, device=0):
    placed = jax.device_put(arguments, jax.devices(platform)[device])
    return jax.tree.map(lambda array: np.asarray(array).astype(np.float64), function(*placed))


def assert_as_on_the_cpu(function, *arguments, device=0, **options):
    got = on("cuda", jax.jit(function, **options), *arguments, device=device)
    jax.tree.map(np.testing.assert_array_equal, got, on("cpu", jax.jit(function), *arguments))


def product(spec):
    return functools.partial(primitive.bind, spec)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_variant_and_threshold(case):
    spec, arrays = case.draw()
    assert_as_on_the_cpu(product(spec), arrays)


@pytest.mark.parametrize("is_prepared", [True, False])
@pytest.mark.parametrize("kind", list(Primitive))
def test_a_graph_replays_with_fresh_operands(kind, is_prepared, monkeypatch):
    """Unprepared, a kernel is compiled and loaded while the stream is being captured."""
    if not is_prepared:
        monkeypatch.setattr(cuda, "unavailable_reason", lambda: None)
        monkeypatch.setattr(cuda, "prepare", lambda f: cuda._size_from(cuda._prepare, f, 0))
    # No other test has these variants.
    case = Case(kind, index="uint16" if is_prepared else "int16", dtype="float16", longest=900)
    spec, _ = case.draw()

    def run(steps):
        return jax.lax.map(product(spec), steps)

    captured = jax.jit(run, compiler_options=GRAPHS)
    for seed in range(3):
        draws = [case.draw(5 * seed + step)[1] for step in range(5)]
        steps = jax.tree.map(lambda *arrays: np.stack(arrays), *draws)
        np.testing.assert_array_equal(on("cuda", captured, steps), on("cpu", jax.jit(run), steps))


BAD_INPUTS = [
    *(({}, "indices", 7, bad) for bad in (99, -1, 10**9)),
    *(({}, "indptr", *change) for change in ((0, 1), (40, -3), (40, 10**9), (90, 1799))),
    ({"index": "int64"}, "indices", 7, 2**32 + 1),
    ({"format": Format.COORDINATE}, "row_indices", 7, 90),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kind", "fields", "name", "position", "value"),
    [
        *((kind, *bad) for kind in Primitive for bad in BAD_INPUTS),
        (PULL, {"options": ("permutation",)}, "permutation", 7, 1800),
        *((PUSH, {"options": ("delays",)}, "delays", 7, bad) for bad in (-1, 4)),
        (PER_SYNAPSE, {"options": ("accumulate",)}, "indices", 7, 99),
        (PUSH, {"options": ("listed",)}, "active_rows", 7, 90),
        (
            PUSH,
            {"format": Format.GENERATED, "weight_kind": WeightKind.SHARED},
            "generator",
            2,
            2**30,
        ),
    ],
)
def test_bad_structure_gives_nan_and_the_device_lives(kind, fields, name, position, value, dtype):
    spec, arrays = Case(kind, activity=1, dtype=dtype, **fields).draw()
    spoiled = {**arrays, name: arrays[name].copy()}
    spoiled[name][0, position] = value
    assert np.isnan(on("cuda", jax.jit(product(spec)), spoiled)).all()
    assert_as_on_the_cpu(product(spec), arrays)


@pytest.mark.parametrize("kind", [PUSH, PULL])
def test_events_under_a_shared_weight_repeat_exactly(kind):
    events = {"col_reading": Reading.EVENTS, "weight_kind": WeightKind.SHARED}
    spec, arrays = Case(kind, rows=20000, cols=20000, length=80, longest=50000, **events).draw()
    arrays["weights"] = np.float32([[0.1]])
    run = jax.jit(product(spec))
    assert len({on("cuda", run, arrays).tobytes() for _ in range(20)}) == 1


@pytest.mark.parametrize("dtype", ["bool", "int8", *FLOATS])
@pytest.mark.parametrize("shape", [(15, 1), (16, 1), (33, 40), (1024, 1), (1025, 3), (1100000, 1)])
def test_bitpack_and_compact(shape, dtype):
    events = np.random.default_rng(0).choice([0, 0, 0, 0, -1, 2], shape).astype(jnp.dtype(dtype))
    assert_as_on_the_cpu(
        lambda x: (packing.pack(x, 0), packing.pack(x, 1), packing.compact(x)),
        events,
        compiler_options=GRAPHS,
    )


@pytest.mark.parametrize("kind", [WeightKind.SHARED, WeightKind.UNIFORM, WeightKind.NORMAL])
@pytest.mark.parametrize("probability", [0, 1e-5, 0.3, 1])
def test_a_seed_gives_the_matrix_that_the_cpu_draws(kind, probability):
    generators = np.uint32([[seed, 9, np.float32(probability).view(np.uint32)] for seed in (1, 2)])
    write = functools.partial(exports._dense_p.bind, shape=(7, 70000), kind=kind, backend=None)
    assert_as_on_the_cpu(write, generators)


def test_each_device_loads_its_own_kernels():
    if len(jax.devices("cuda")) < 2:
        pytest.skip("needs two GPUs")
    spec, arrays = Case().draw()
    for device in range(len(jax.devices("cuda"))):
        assert_as_on_the_cpu(product(spec), arrays, device=device)


def test_without_nvrtc_products_fall_back_on_the_gpu_and_say_so_once():
    code = """
import jax, jax.numpy as jnp, ranvier
matrix = ranvier.CSR.fromdense(jnp.array([[1.0, 0.0], [2.0, 4.0]]))
spikes = ranvier.BinaryArray(jnp.array([True, True]))
for result in (spikes @ matrix, matrix @ spikes):
    print(result.tolist(), result.device.platform)
"""
    environment = {**os.environ, "RANVIER_NVRTC": "/absent/libnvrtc.so"}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    command = [sys.executable, "-W", "always", "-c", code]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.stdout == "[3.0, 4.0] gpu\n[1.0, 6.0] gpu\n", run.stderr
    assert run.stderr.count("No usable NVRTC was found") == 1
