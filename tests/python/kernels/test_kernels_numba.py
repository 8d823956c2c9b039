"""numba_kernel: values, layouts, batching and failures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest

import ranvier

X = np.array([1, 2, 4], np.float32)
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


@numba.njit
def running_sum(x, out):
    """Couples every element to those before it, whatever the rank."""
    total = 0
    for i in range(x.size):
        total += x.flat[i]
        out.flat[i] = total


@numba.njit
def checked(x, out):
    if x[0] < 0:
        raise ValueError("negative input")
    if x[0] > 100:
        raise IndexError("too large:", x[0])
    out[0] = 1 // int(x[0])


def line_of(text):
    lines = Path(__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_ranks_types_strides_and_structure():
    @numba.njit
    def kernel(cube, mask, shift, empty, moved, count):
        for i, j, k in np.ndindex(cube.shape):
            moved[k, j, i] = cube[i, j, :][k] + shift[()]
        count[()] = mask[0] + mask[1] + mask[2] + empty.shape[1] + cube.strides[0]

    cube = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    outs = {"a": np.empty((4, 3, 2), np.complex64), "b": [np.int32(0)]}
    result = ranvier.numba_kernel(kernel, outs)(cube, X > 1, 2j, np.empty((0, 5), np.uint8))
    np.testing.assert_array_equal(result["a"], cube.T + 2j)
    assert result["b"] == [2 + 5 + 24]


def test_runs_without_python():
    program = jax.jit(ranvier.numba_kernel(running_sum, X)).lower(X)
    assert "callback" not in program.as_text()
    np.testing.assert_array_equal(program.compile()(X), [1, 3, 7])


@pytest.mark.parametrize("method", [None, "sequential"])
def test_vmap_equals_a_loop(method):
    function = ranvier.numba_kernel(running_sum, X, vmap_method=method)
    np.testing.assert_array_equal(jax.vmap(function, 1)(ROWS.T), ROWS.cumsum(1))


@pytest.mark.parametrize(("method", "shared"), [("broadcast_all", 4), ("expand_dims", 1)])
def test_kernel_may_take_the_batch_axis(method, shared):
    def kernel(x, y, out):
        for row in range(x.shape[0]):
            out[row] = x[row, 2] + y.shape[0]

    function = ranvier.numba_kernel(numba.njit(kernel), X[0], vmap_method=method)
    np.testing.assert_array_equal(jax.vmap(function, (1, None))(ROWS.T, X), ROWS[:, 2] + shared)


def test_aliased_output_starts_as_the_input_and_the_callers_array_is_kept():
    @numba.njit
    def bump(x, out):
        x[1] += 10

    x = jnp.asarray(X)
    result = ranvier.numba_kernel(bump, x, input_output_aliases={0: 0})(x)
    np.testing.assert_array_equal([result, x], [[1, 12, 4], [1, 2, 4]])


def test_kernel_that_writes_to_an_input_gets_a_copy():
    @numba.njit
    def shifting(x, y, out):
        x += 1
        out[0] = x[0] + y[0]

    x = jnp.asarray(X)
    with pytest.warns(ranvier.PerformanceWarning, match=r"'shifting'.* gets copies"):
        assert ranvier.numba_kernel(shifting, X[:1])(x, x) == 3
    np.testing.assert_array_equal(x, [1, 2, 4])


def through_flat(x, y, out):
    y.flat[0] = 9
    out[0] = x[0] + y[0]


def test_write_is_found_in_code_from_numbas_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for hits in (0, 1):
        kernel = numba.njit(cache=True)(through_flat)
        with pytest.warns(ranvier.PerformanceWarning, match=r"inputs \[1\]"):
            assert ranvier.numba_kernel(kernel, X[:1])(X, X) == 10
        assert kernel.stats.cache_hits.total() == hits


def test_a_failed_bounds_check_is_reported():
    @numba.njit(boundscheck=True)
    def gather(index, out):
        out[0] = index[index[0]]

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"'gather'.*IndexError.*out of bounds"):
        ranvier.numba_kernel(gather, X[:1])(np.int32([5])).block_until_ready()


FAILING_LOOP = """
import concurrent.futures, jax, numba, numpy as np, ranvier

@numba.njit
def inverse(x):
    if x == 0:
        raise ValueError("zero")
    return 1 / x

@numba.njit(parallel=True, boundscheck=True)
def spread(index, x, out):
    for i in numba.prange(out.size):
        out[i] = inverse(x[index[i]])

x = np.float32([2, 0])
f = jax.jit(ranvier.numba_kernel(spread, np.empty(9, np.float32)))

def outcome(case):
    index = np.zeros(9, np.int32)
    index[case[0]] = case[1]
    try:
        return str(f(index, x).sum())
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        return str(error).partition("raised ")[2][:10]

cases = [(place, index) for place in (0, 8) for index in (7, 1, 0)]
print(*map(outcome, cases))
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    print(*pool.map(outcome, cases * 10))
"""


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_a_failure_on_any_thread_of_a_parallel_loop_reaches_its_own_call(layer):
    env = {**os.environ, "NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3"}
    command = [sys.executable, "-c", FAILING_LOOP]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.stdout.split() == ["IndexError", "ValueError", "4.5"] * 22, run.stderr


@pytest.mark.filterwarnings("ignore:.*starred.*gets copies")
def test_stated_signatures_defaults_and_star_arguments():
    @numba.njit("void(float32[:], float32[:])")
    def stated(x, out):
        out[0] = x[2]

    @numba.njit
    def defaulted(x, out, scale=3):
        out[0] = x[2] * scale

    @numba.njit
    def starred(*arrays):
        arrays[1][0] = -arrays[0][2]

    results = [ranvier.numba_kernel(k, X[:1])(X)[0] for k in (stated, defaulted, starred)]
    assert results == [4, 12, -4]
    with pytest.raises(ranvier.KernelCompilationError, match=r"int32\[3\].*its signatures are"):
        ranvier.numba_kernel(stated, X[:1])(X.astype(np.int32))


def test_returned_value_is_reported_as_ignored():
    @numba.njit
    def returning(x, out):
        out[0] = 7
        return x

    with pytest.warns(UserWarning, match="returns a value"):
        assert ranvier.numba_kernel(returning, X[:1])(X) == 7


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, f"ValueError at {__file__}:{line_of('negative input')}: negative input"),
        (200, f"IndexError at {__file__}:{line_of('too large:')}: ('too large:', 200.0)"),
        (0, "ZeroDivisionError"),
    ],
    ids=["static", "dynamic", "implicit"],
)
def test_exception_reaches_python_and_the_process_goes_on(value, message):
    function = ranvier.numba_kernel(checked, X[:1])
    # The large product makes XLA run the program on a thread of its own.
    threaded = jax.jit(lambda x, zeros: function(x + (zeros @ zeros).sum()))
    for run in (function, lambda x: threaded(x, np.zeros((200, 200), np.float32))):
        with pytest.raises(jax.errors.JaxRuntimeError, match=re.escape(message)) as caught:
            run(np.float32([value])).block_until_ready()
        assert f"'checked' ({__file__}:" in str(caught.value)
        assert run(X[:1]) == 1


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda f: ranvier.numba_kernel(print, X), TypeError, "@numba.njit"),
        (lambda f: f(vmap_method="fast"), ValueError, "vmap_method must be"),
        (lambda f: f()(X.astype(np.float16)), TypeError, "array 0 is float16"),
        (lambda f: f()(X.astype(jnp.bfloat16)), TypeError, "array 0 is bfloat16"),
        (lambda f: f()(X, X), ranvier.KernelCompilationError, "too many positional"),
        (lambda f: f()(*[X] * 256), ValueError, "the limit is 256"),
        (lambda f: f(input_output_aliases={0: 0})(ROWS), ValueError, "same shape and dtype"),
        (lambda f: f(input_output_aliases={1: 0})(X), ValueError, "input 1 of"),
        (lambda f: f(input_output_aliases={0: 0, 1: 0}), ValueError, "alias one output"),
        (lambda f: jax.jvp(f(), (X,), (X,)), NotImplementedError, "'running_sum'.*derivative"),
        (
            lambda f: jax.jit(f()).trace(X).lower(lowering_platforms=("cuda",)),
            ranvier.KernelNotAvailableError,
            "runs on the cpu",
        ),
    ],
)
def test_misuse_is_refused(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(lambda **options: ranvier.numba_kernel(running_sum, X, **options))


def test_program_with_an_unknown_key_is_refused():
    ranvier.numba_kernel(running_sum, X)(X)
    with pytest.raises(Exception, match="another process"):
        jax.ffi.ffi_call("ranvier_native_kernel", X)(X, kernel=np.int64([1])).block_until_ready()


def test_thread_setting_is_checked():
    with pytest.raises(ValueError, match="num_threads must be from 1"):
        ranvier.config.set_numba_parallel(True, 0)
    assert not ranvier.config.get_numba_parallel()
    assert ranvier.config.get_numba_num_threads() is None


PARALLEL = """
import concurrent.futures, jax, numba, numpy as np, ranvier

@numba.njit(parallel=True)
def kernel(x, out):
    threads = numba.get_num_threads()
    for i in numba.prange(x.size):
        out[i] = x[i] + threads

x = np.zeros(100_000, np.int32)
f = jax.jit(ranvier.numba_kernel(kernel, x))
for threads in (2, 1, None):
    ranvier.config.set_numba_parallel(True, threads)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        print(*np.unique(list(pool.map(lambda _: np.asarray(f(x)), range(40)))))
"""


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_parallel_kernels_from_many_threads_follow_the_thread_setting(layer):
    env = {**os.environ, "NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3"}
    run = subprocess.run([sys.executable, "-c", PARALLEL], env=env, capture_output=True, text=True)
    assert run.stdout.split() == ["2", "1", "3"], run.stderr


@pytest.mark.slow
def test_kernel_runs_while_python_holds_the_gil():
    """The kernel answers a Python thread that spins in native code with the GIL held."""
    flags = np.zeros(2, np.int64)
    address = flags.ctypes.data

    @numba.extending.intrinsic
    def swap(typing, slot, value):
        def emit(context, builder, signature, args):
            offset = builder.add(args[0].type(address), builder.mul(args[0], args[0].type(8)))
            pointer = builder.inttoptr(offset, args[1].type.as_pointer())
            return builder.atomic_rmw("or", pointer, args[1], "seq_cst")

        return numba.int64(numba.int64, numba.int64), emit

    @numba.njit
    def wait_for(slot):
        turns = 2_000_000_000
        while turns and not swap(slot, 0):
            turns -= 1
        return turns > 0

    @numba.njit
    def kernel(x, out):
        swap(1, 1)
        out[()] = 5

    @numba.njit
    def gate(x, out):
        out[()] = wait_for(0)

    @numba.njit
    def open_gate_and_wait():
        swap(0, 1)
        return wait_for(1)

    open_gate_and_wait.compile(())
    first, second = (ranvier.numba_kernel(k, X[0]) for k in (gate, kernel))
    result = jax.jit(lambda zeros: second(first(zeros @ zeros)))(np.zeros((300, 300), np.float32))
    assert open_gate_and_wait()
    assert result == 5


def test_a_call_is_lowered_after_its_64_bit_context_has_ended():
    wide = X.astype(np.float64)
    with jax.enable_x64():
        traced = jax.jit(ranvier.numba_kernel(running_sum, wide)).trace(wide)
    assert "f32" not in traced.lower().as_text()


def test_a_function_made_before_64_bit_mode_gives_wide_outputs_within_it():
    wide = np.float64([1, 2**-40, 0])
    function = ranvier.numba_kernel(running_sum, wide)
    with jax.enable_x64():
        np.testing.assert_array_equal(function(wide), wide.cumsum())
