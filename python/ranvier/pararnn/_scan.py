"""Linear recurrences. The scan and its adjoint are each other's transpose."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.typing import ArrayLike

from ranvier._runtime import backends
from ranvier._runtime.errors import ShapeError
from ranvier._runtime.memory import device_memory
from ranvier.pararnn import _arguments, _engine
from ranvier.pararnn._engine import Array


def check_fits(shape: tuple[int, ...], dtype: Any, copies: int) -> None:
    """Refuses Jacobians of (batch, steps, blocks, size, size) that memory cannot hold."""
    needed = copies * math.prod(shape) * dtype.itemsize
    if shape[-1] > 1 and needed > (available := device_memory()):
        raise MemoryError(
            f"The Jacobians of {shape[0]:,} sequences of {shape[1]:,} steps, each {shape[2]:,} "
            f"block(s) of {shape[3]:,} x {shape[4]:,}, need {needed / 2**30:,.1f} GiB; the device "
            f"has {available / 2**30:,.1f} GiB. Use mode='sequential', shorter pieces joined by "
            "`initial_state`, or a cell with smaller blocks."
        )


def times(matrices: Array, vectors: Array, transposed: bool = False) -> Array:
    """Products in full precision, which a GPU's matrix units would not give."""
    if transposed:
        return (matrices * vectors[..., :, None]).sum(-2)
    return (matrices * vectors[..., None, :]).sum(-1)


def _plain(jac: Array, rhs: Array, adjoint: bool) -> Array:
    def join(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        product = jnp.matmul(later[0], earlier[0], precision="highest")
        return product, times(later[0], earlier[1]) + later[1]

    if adjoint:
        jac = jnp.roll(jac, -1, 1).mT
    y = jax.lax.associative_scan(join, (jac, rhs), reverse=adjoint, axis=1)[1]

    def advance(y: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        matrices, offsets, is_first = step
        y = jnp.where(is_first, offsets, times(matrices, y) + offsets)
        return y, y

    def sweep() -> Array:
        is_first = jnp.arange(y.shape[1]) == (y.shape[1] - 1) * adjoint
        steps = (jac.swapaxes(0, 1), rhs.swapaxes(0, 1), is_first)
        return jax.lax.scan(advance, y[:, 0], steps, reverse=adjoint)[1].swapaxes(0, 1)

    # A product of many Jacobians can overflow where no value does.
    return jax.lax.cond(jnp.isfinite(y).all(), lambda: y, sweep)


def _trace(
    platform: str | None, jac: Array, rhs: Array, *, adjoint: bool, backend: str | None
) -> list[Array]:
    if not backends.runs_natively(platform, backend):
        return [_plain(jac, rhs, adjoint)]
    assert platform is not None
    return _engine.call(platform, "linear_scan", [*rhs.shape, adjoint], [jac, rhs], [rhs])


def _outputs(jac: Any, rhs: Any, **_: Any) -> list[Any]:
    check_fits(jac.shape, jac.dtype, 1)  # Only here are the axes that `vmap` adds in sight.
    return [rhs]


scan_p = _engine.primitive("ranvier_linear_scan", _outputs, _trace)


def scan(jac: Array, rhs: Array, *, adjoint: bool = False, backend: str | None = None) -> Array:
    """y[t] = jac[t] y[t - 1] + rhs[t]; or the adjoint, y[t] = jac[t + 1]' y[t + 1] + rhs[t].

    `jac` is (batch, steps, blocks, size, size), and `rhs` lacks the last axis.
    """
    return _engine.bind(scan_p, jac, rhs, adjoint=adjoint, backend=backend)[0]


def _jvp(primals: Any, tangents: Any, *, adjoint: bool, backend: str | None) -> Any:
    y = scan(*primals, adjoint=adjoint, backend=backend)
    d_jac, drive = tangents
    if not isinstance(d_jac, ad.Zero) and y.shape[1] > 0:
        term = times(d_jac[:, 1:], y[:, 1:] if adjoint else y[:, :-1], adjoint)
        term = jnp.pad(term, [(0, 0), (0, 1) if adjoint else (1, 0), (0, 0), (0, 0)])
        drive = term if isinstance(drive, ad.Zero) else drive + term
    if isinstance(drive, ad.Zero):
        return [y], [drive]
    return [y], [scan(primals[0], drive, adjoint=adjoint, backend=backend)]


def _transpose(cotangents: Any, jac: Array, _: Any, *, adjoint: bool, backend: str | None) -> Any:
    if isinstance(cotangents[0], ad.Zero):
        return None, None
    return None, scan(jac, cotangents[0], adjoint=not adjoint, backend=backend)


ad.primitive_jvps[scan_p] = _jvp
ad.primitive_transposes[scan_p] = _transpose


def _reduce(name: str, jac: ArrayLike, rhs: ArrayLike, backend: str | None) -> Array:
    backends.check(backend)
    jac, rhs = jnp.asarray(jac), jnp.asarray(rhs)
    axes, expected = {
        "diag": (2, "jac (B, T, N) and rhs (B, T, N)"),
        "block_diag": (3, "jac (B, T, M, K, K) and rhs (B, T, M, K)"),
        "dense": (2, "jac (B, T, N, N) and rhs (B, T, N)"),
    }[name]
    caller = f"parallel_reduce_{name}"
    if rhs.ndim < axes or jac.shape != (
        rhs.shape if name == "diag" else rhs.shape + rhs.shape[-1:]
    ):
        raise ShapeError(f"{caller}: expected {expected}; got {jac.shape} and {rhs.shape}.")
    result, dtype = _arguments.types_of(caller, jac, rhs)
    steps, *state = rhs.shape[-axes:]
    blocks, size = {"diag": (*state, 1), "block_diag": state, "dense": (1, *state)}[name]
    shape = (math.prod(rhs.shape[:-axes]), steps, blocks, size)
    y = scan(
        jac.astype(dtype).reshape(*shape, size), rhs.astype(dtype).reshape(shape), backend=backend
    )
    return y.reshape(rhs.shape).astype(result)


def parallel_reduce_diag(jac: ArrayLike, rhs: ArrayLike, backend: str | None = None) -> Array:
    """y[t] = jac[t] * y[t - 1] + rhs[t], from y[0] = rhs[0]. Both are (B, T, N).

    B may be any number of axes, or none. `backend="jax_raw"` avoids the native kernels.
    """
    return _reduce("diag", jac, rhs, backend)


def parallel_reduce_block_diag(jac: ArrayLike, rhs: ArrayLike, backend: str | None = None) -> Array:
    """As `parallel_reduce_diag`, for blocks: `jac` is (B, T, M, K, K) and `rhs` (B, T, M, K)."""
    return _reduce("block_diag", jac, rhs, backend)


def parallel_reduce_dense(jac: ArrayLike, rhs: ArrayLike, backend: str | None = None) -> Array:
    """As `parallel_reduce_diag`, for matrices: `jac` is (B, T, N, N) and `rhs` (B, T, N)."""
    return _reduce("dense", jac, rhs, backend)
