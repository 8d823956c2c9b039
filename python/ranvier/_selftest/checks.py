"""The checks of `ranvier doctor --check`. Each gives a line's text, or raises."""

import dataclasses
import functools
import math
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ranvier
from ranvier._selftest import references
from ranvier._selftest.references import WrongResultError
from ranvier.models._networks import coba
from ranvier.models._networks.network import STEP_MS

# Not square, no multiple of a warp, and wide enough for two chunks of a generated row.
ROWS, COLS = 203, 1301
FAN, BATCH, STEPS, SLOTS = 37, 5, 6, 4
# Over ten times the rounding of the longest row's sum, and under a tenth of one lost synapse in it.
TOLERANCE = 5e-5
COBA_HZ = 19, 24

STORED = ("CSR", "CSC", "FixedNumPerPre", "FixedNumPerPost", "COO", "Dense")
INDEXED, SHARED, HALF = "CSR, reverse index", "CSR, shared weight", "CSR, bfloat16"
GENERATED: dict[str, tuple[tuple[float, ...], Callable[[np.ndarray], np.ndarray]]] = {
    "JITCScalarR": ((0.7,), lambda words: np.full(words.shape, 0.7)),
    "JITCUniformR": ((0.5, 2), lambda words: 0.5 + 1.5 * references.uniform_draws(words)),
    "JITCNormalR": ((1, 0.5), lambda words: 1 + 0.5 * references.normal_draws(words)),
}

_CPP = """
#include "ranvier/kernel.h"
// @BE leak
void leak(const ranvier::Tensor v, const ranvier::Tensor input, ranvier::Tensor next) {
  const float* before = v.data_ptr<float>();
  const float* drive = input.data_ptr<float>();
  for (int64_t i = 0; i < v.numel(); ++i) next.data_ptr<float>()[i] = before[i] / 2 + drive[i];
}
"""
_CUDA_KERNEL = f"""
__global__ void step(const float* v, const float* input, float* next) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < {COLS}) next[i] = v[i] / 2 + input[i];
}}
"""
_CUDA = f"""
#include "ranvier/kernel.h"
{_CUDA_KERNEL}
// @BE leak
void leak(const ranvier::Tensor v, const ranvier::Tensor input, ranvier::Tensor next,
          cudaStream_t stream) {{
  step<<<v.numel() / 256 + 1, 256, 0, stream>>>(v.data_ptr<float>(), input.data_ptr<float>(),
                                                next.data_ptr<float>());
}}
"""


class Synapses(NamedTuple):
    """A matrix, and its entries in the order of its `data`."""

    matrix: Any
    rows: np.ndarray
    cols: np.ndarray
    weights: np.ndarray

    def dense(self) -> np.ndarray:
        dense = np.zeros((ROWS, COLS))
        np.add.at(dense, (self.rows, self.cols), self.weights)
        return dense


def _values(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _spikes(*shape: int) -> np.ndarray:
    return _values(*shape, seed=1) > 0.8


def _stored(form: str) -> Synapses:
    """Entries are unsorted and repeat. Where rows may differ, some are empty and one is long."""
    random, name = np.random.default_rng(0), form.partition(",")[0]
    by_column = name in ("CSC", "FixedNumPerPost")
    lines, width = (COLS, ROWS) if by_column else (ROWS, COLS)
    if name == "Dense":
        line, index = np.indices((lines, width))
    elif name.startswith("Fixed"):
        line, index = np.indices((lines, FAN))[0], random.integers(width, size=(lines, FAN))
    else:
        lengths = np.append(random.integers(2 * FAN, size=lines - 2), [0, 3000])
        line, index = (
            np.repeat(np.arange(lines), lengths),
            random.integers(width, size=sum(lengths)),
        )
    rows, cols = (index, line) if by_column else (line, index)
    dtype = jnp.bfloat16 if form == HALF else np.float32
    weights = random.uniform(0.5, 1.5, 1 if form == SHARED else index.shape).astype(dtype)
    if name == "Dense":
        arrays: Any = weights
    elif name.startswith("Fixed"):
        arrays = weights, index
    elif name == "COO":
        arrays = weights, rows, cols
    else:
        arrays = weights, index, np.searchsorted(line, np.arange(lines + 1))
    matrix = getattr(ranvier, name)(arrays, shape=(ROWS, COLS))
    if form == INDEXED:
        matrix = matrix.build_weight_indices()
    return Synapses(matrix, rows, cols, weights.astype(np.float64))


def _generated(name: str) -> Synapses:
    (parameters, weigh), probability, seed = GENERATED[name], 0.3, 7
    matrix = getattr(ranvier, name)(
        (*map(np.float32, parameters), probability, seed), shape=(ROWS, COLS)
    )
    rows, cols, words = references.generated_entries(seed, probability, np.arange(ROWS), COLS)
    return Synapses(matrix, rows, cols, weigh(words))


def _agreement(got: dict[str, Any], expected: dict[str, Any], tolerance: float = TOLERANCE) -> str:
    errors = (references.error_of(got[k], expected[k], tolerance, k) for k in expected)
    return f"error {max(errors):.0e}"


@dataclasses.dataclass(frozen=True)
class Checks:
    """For the default device, whose `platform` is "cpu" or "cuda"."""

    platform: str

    def __iter__(self) -> Iterator[tuple[str, Callable[[], str]]]:
        bind = functools.partial
        for form in (*STORED, INDEXED, SHARED, HALF, *GENERATED):
            yield f"x @ W, {form}", bind(self.products, form, pushes=True)
            yield f"W @ x, {form}", bind(self.products, form, pushes=False)
        yield "x @ W, Dense, a large batch", self.dense_batch
        yield "Packed, listed and graded events", self.event_forms
        for form in (INDEXED, "FixedNumPerPre", "COO", "Dense"):
            yield f"Plasticity, {form}", bind(self.plasticity, form, fused=False)
        yield "Plasticity in fused_scan", bind(self.plasticity, INDEXED, fused=True)
        yield "Delays", self.delays
        yield "Gradient", self.gradient
        # A GPU runs the first as one block, and the second as a grid.
        yield "Fused COBA, 4,000 neurons", bind(self.coba_spikes, 4000, 2000)
        yield "Fused COBA, 40,000 neurons", bind(self.coba_spikes, 40_000, 400)
        if self.platform == "cpu":
            yield "A user's C++ kernel", bind(self.compiled_kernel, ranvier.load_cpp_inline, _CPP)
        else:
            yield "A user's CUDA kernel, by NVRTC", self.source_kernel
            by_nvcc = bind(self.compiled_kernel, ranvier.load_cuda_inline, _CUDA)
            yield "A user's CUDA kernel, by nvcc", by_nvcc
        yield "Fused COBA, one second", self.coba_speed

    def _compile(
        self, function: Callable[..., Any], args: Any, handler: str, calls: int
    ) -> tuple[Callable[[], Any], str]:
        """The program, and words on its calls of the engine. Raises if it has too few of them."""
        args = jax.device_put(args)
        program = jax.jit(function).lower(*args).compile()
        target = handler.format(self.platform)
        found = len(re.findall(f'custom_call_target="{target}"', program.as_text() or ""))
        if found < calls:
            raise WrongResultError(
                f"the program has {found} of {calls} calls of {target}, so plain JAX runs in place "
                "of the native kernels"
            )
        return lambda: jax.block_until_ready(program(*args)), f"{found} x {target}"

    def _compare(
        self,
        function: Callable[..., Any],
        args: Any,
        expected: dict[str, np.ndarray],
        calls: int,
        handler: str = "ranvier_{}_product",
        tolerance: float = TOLERANCE,
    ) -> str:
        program, native = self._compile(function, args, handler, calls)
        return f"{_agreement(program(), expected, tolerance)}, {native}"

    def products(self, form: str, pushes: bool) -> str:
        synapses = _generated(form) if form in GENERATED else _stored(form)
        one, batch = ((ROWS,), (BATCH, ROWS)) if pushes else ((COLS,), (COLS, BATCH))
        operands = {"of events": _spikes(*one), "of a batch of events": _spikes(*batch)}
        if form not in (INDEXED, SHARED, HALF):
            operands |= {"of values": _values(*one), "of a batch of values": _values(*batch)}
        operands = {f"the product {name}": x for name, x in operands.items()}

        def multiply(w: Any, xs: dict[str, Any]) -> dict[str, Any]:
            return {name: x @ w if pushes else w @ x for name, x in xs.items()}

        def run(w: Any, xs: dict[str, Any]) -> dict[str, Any]:
            wrap = ranvier.BinaryArray
            return multiply(w, {name: wrap(x) if x.dtype == bool else x for name, x in xs.items()})

        return self._compare(
            run,
            (synapses.matrix, operands),
            multiply(synapses.dense(), operands),
            calls=2 if form == "Dense" else len(operands),  # Dense values are XLA's own product.
            tolerance=2**-8 if form == HALF else TOLERANCE,
        )

    def dense_batch(self) -> str:
        """Large enough that a GPU runs it as a tiled matrix product."""
        weights, spikes = _values(2100, 1030), _spikes(70, 2100)

        def run(w: jax.Array, x: jax.Array) -> dict[str, jax.Array]:
            return {"the product": ranvier.BinaryArray(x) @ w}

        expected = {"the product": spikes @ weights.astype(np.float64)}
        return self._compare(run, (weights, spikes), expected, calls=1)

    def event_forms(self) -> str:
        synapses, graded = _stored("CSR"), _spikes(ROWS) * _values(ROWS)

        def run(w: Any, x: jax.Array) -> dict[str, jax.Array]:
            return {
                "BitPackedBinary": ranvier.BitPackedBinary(x != 0) @ w,
                "CompactBinary": ranvier.CompactBinary.from_array(x != 0) @ w,
                "WeightedArray": ranvier.WeightedArray(x) @ w,
            }

        dense = synapses.dense()
        expected = dict.fromkeys(["BitPackedBinary", "CompactBinary"], (graded != 0) @ dense)
        expected["WeightedArray"] = graded @ dense
        return self._compare(run, (synapses.matrix, graded), expected, calls=3)

    def plasticity(self, form: str, fused: bool) -> str:
        """On pre and on post. Some weights start outside the bounds."""
        matrix, rows, cols, weights = _stored(form)
        xs = [draw(STEPS, size) for size in (ROWS, COLS) for draw in (_spikes, _values)]
        bounds = {"the unbounded result": (-math.inf, math.inf), "the bounded result": (0.6, 1.4)}

        def learn(w: Any, xs: Any, limits: tuple[float, ...]) -> jax.Array:
            def step(data: jax.Array, x: Any) -> tuple[jax.Array, None]:
                pre, post = ranvier.BinaryArray(x[0]), ranvier.BinaryArray(x[2])
                pre_trace, post_trace = x[1], x[3]
                after = w.with_data(data).update_on_pre(pre, post_trace, *limits)
                if form == "COO":  # Its methods take the events first, and return `data`.
                    return w.with_data(after).update_on_post(post, pre_trace, *limits), None
                return after.update_on_post(pre_trace, post, *limits).data, None

            scan: Any = ranvier.fused_scan if fused else jax.lax.scan
            return scan(step, w.data, xs)[0]

        def run(w: Any, xs: Any) -> dict[str, jax.Array]:
            return {k: learn(w, xs, tuple(filter(math.isfinite, b))) for k, b in bounds.items()}

        expected = {}
        for name, limits in bounds.items():
            data = weights
            for pre, pre_trace, post, post_trace in zip(*xs, strict=True):
                data = np.clip(data + pre[rows] * post_trace[cols], *limits)
                data = np.clip(data + post[cols] * pre_trace[rows], *limits)
            expected[name] = data
        calls, handler = (2, "ranvier_{}_fused_loop") if fused else (4, "ranvier_{}_product")
        return self._compare(run, (matrix, xs), expected, calls, handler)

    def delays(self) -> str:
        matrix, rows, cols, weights = _stored("CSR")
        spikes = _spikes(STEPS, ROWS)
        delays = np.random.default_rng(1).integers(1, SLOTS, len(rows), np.int32)

        def run(w: Any, spikes: jax.Array, delays: jax.Array) -> dict[str, jax.Array]:
            def step(ring: jax.Array, x: Any) -> tuple[jax.Array, jax.Array]:
                t, fired = x
                ring = w.delay_deliver(ring, ranvier.BinaryArray(fired), delays, t=t)
                return ring.at[t % SLOTS].set(0), ring[t % SLOTS]

            empty = jnp.zeros((SLOTS, COLS), np.float32)
            return {"the input": jax.lax.scan(step, empty, (jnp.arange(STEPS), spikes))[1]}

        arrivals = np.zeros((STEPS + SLOTS, COLS))
        for t, fired in enumerate(spikes):
            np.add.at(arrivals, (t + delays, cols), fired[rows] * weights)
        return self._compare(
            run, (matrix, spikes, delays), {"the input": arrivals[:STEPS]}, calls=1
        )

    def gradient(self) -> str:
        """Of half the sum of the squares of a batch's product."""
        synapses, spikes = _stored("CSR"), _spikes(BATCH, ROWS).astype(np.float32)
        names = "the gradient by weights", "the gradient by events"

        def run(w: Any, x: jax.Array) -> dict[str, jax.Array]:
            def loss(data: jax.Array, x: jax.Array) -> jax.Array:
                return ((ranvier.BinaryArray(x) @ w.with_data(data)) ** 2).sum() / 2

            return dict(zip(names, jax.grad(loss, (0, 1))(w.data, x), strict=True))

        dense = synapses.dense()
        product = spikes @ dense
        gradients = (spikes.T @ product)[synapses.rows, synapses.cols], product @ dense.T
        expected = dict(zip(names, gradients, strict=True))
        return self._compare(run, (synapses.matrix, spikes), expected, calls=3)

    def coba_spikes(self, neurons: int, steps: int) -> str:
        network = coba.build(neurons, 0)
        record = functools.partial(coba.record, ranvier.fused_scan, steps)
        program, native = self._compile(record, network, "ranvier_{}_fused_loop", 1)
        last, spikes = program()
        error = references.verify_coba(*network, last, spikes)
        return f"error {error:.0e}, {native}, {np.count_nonzero(spikes):,} spikes as they should be"

    def coba_speed(self) -> str:
        neurons, steps = coba.NEURONS_PER_SCALE, round(1000 / STEP_MS)

        def count(matrices: Any, state: coba.State) -> jax.Array:
            def step(carry: Any, _: None) -> Any:
                after = coba.step(matrices, carry[0])
                return (after, carry[1] + after.spikes), None

            return ranvier.fused_scan(step, (state, jnp.zeros(neurons, np.int32)), length=steps)[0][
                1
            ]

        program, _ = self._compile(count, coba.build(neurons, 0), "ranvier_{}_fused_loop", 1)
        rate, times = np.asarray(program()).mean(), []
        if not COBA_HZ[0] <= rate <= COBA_HZ[1]:
            raise WrongResultError(
                "it fires at {:.1f} Hz; expected {} to {}".format(rate, *COBA_HZ)
            )
        for _ in range(5):
            start = time.perf_counter()
            program()
            times.append(time.perf_counter() - start)
        return f"{rate:.1f} Hz, {statistics.median(times) / steps * 1e6:.2f} us a step"

    def compiled_kernel(self, load: Callable[..., Any], source: str) -> str:
        module = load(f"ranvier_check_{self.platform}", source)
        return self._leak(lambda v, drive: module.leak(v, drive, outs=v))

    def source_kernel(self) -> str:
        op = ranvier.XLACustomOp(gpu_kernel=_CUDA_KERNEL)
        launch = {"grid": (COLS // 256 + 1,), "block": (256,)}
        return self._leak(lambda v, drive: op(v, drive, outs=[v], **launch)[0])

    def _leak(self, kernel: Callable[..., jax.Array]) -> str:
        """The kernel takes turns with XLA's own work, which must stay in order."""
        drives = _values(STEPS, COLS)

        def run(drives: jax.Array) -> jax.Array:
            return jax.lax.scan(lambda v, x: (kernel(v, x) + 1, None), drives[0], drives)[0]

        v = drives[0].astype(np.float64)
        for drive in drives:
            v = v / 2 + drive + 1
        program, _ = self._compile(run, (drives,), "", calls=0)  # Plain JAX cannot stand in.
        return _agreement({"the result": program()}, {"the result": v})


def judge(check: Callable[[], str]) -> tuple[str, str]:
    """Runs a check. Gives "ok", "skipped" or "FAILED", and the details."""
    try:
        with warnings.catch_warnings():  # The checks take the slow direction on purpose.
            warnings.filterwarnings("ignore", "A product or an update reads all")
            return "ok", check()
    except ranvier.NvccNotFoundError:
        return "skipped", "nvcc was not found; only users' .cu files need it"
    except WrongResultError as error:
        return "FAILED", str(error)
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
