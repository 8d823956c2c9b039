"""`parallel_rnn`: any function of the state and an input, run over time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ranvier._runtime.arguments import is_traced
from ranvier._runtime.errors import ShapeError
from ranvier._runtime.primitive import vary_alike
from ranvier.pararnn import _arguments, _newton, _smoothness, _solver, _structure
from ranvier.pararnn._engine import Array
from ranvier.pararnn._newton import ApplicationMode, NewtonConfig

_STRUCTURES = ("auto", "diagonal", "block_diagonal", "dense")
_NUMERIC = (jax.Array, np.ndarray, np.number, np.bool_, int, float, complex)


@dataclasses.dataclass(frozen=True)
class _Traced:
    """A cell that takes what it closed over as its last arguments, so that they differentiate."""

    jaxpr: Any
    constants: int

    def __call__(self, h: Array, *args: Any) -> Array:
        split = len(args) - self.constants
        return jax.core.eval_jaxpr(self.jaxpr, args[split:], h, *args[:split])[0].astype(h.dtype)


def _check_structure(structure: Any, block_size: Any) -> None:
    if not isinstance(structure, str) or structure not in _STRUCTURES:
        raise ValueError(
            f"parallel_rnn: jacobian_structure must be one of {_STRUCTURES}, got {structure!r}."
        )
    if structure == "block_diagonal":
        _arguments.count_of("parallel_rnn", "for 'block_diagonal', block_size", block_size)
    elif block_size is not None:
        raise ValueError(
            f"parallel_rnn: block_size goes with jacobian_structure='block_diagonal', not with "
            f"{structure!r}."
        )


def _state_dim(cell_fn: Callable[..., Any], x: Array, params: Any, dtype: Any) -> int:
    extents = sorted({n for leaf in jax.tree.leaves(params) for n in np.shape(leaf) if n > 0})
    x_t = jax.ShapeDtypeStruct(x.shape[2:], x.dtype)
    failure = None
    for extent in extents:
        try:
            after = jax.eval_shape(cell_fn, jax.ShapeDtypeStruct((extent,), dtype), x_t, *params)
        except (TypeError, ValueError, IndexError, AssertionError) as error:
            failure = error
        else:
            if getattr(after, "shape", None) == (extent,):
                return extent
    raise ValueError(
        f"parallel_rnn: cell_fn keeps the state's shape for none of the parameters' extents, "
        f"{extents}. Pass state_dim."
    ) from failure


def _element(array: Array, axes: int) -> Any:
    """The type of one sequence's or one step's part of the array."""
    aval = jax.typeof(array)
    varying = aval.manual_axis_type
    placement = {"manual_axis_type": varying, "sharding": aval.sharding.update(spec=jax.P())}
    return jax.ShapeDtypeStruct(
        aval.shape[axes:], aval.dtype, **placement if varying.varying else {}
    )


@dataclasses.dataclass
class _Bound:
    """A traced cell with its arguments."""

    step: _Traced
    initial: Array
    x: Array
    args: Sequence[Any]
    result_type: Any

    def reach(self) -> Any:
        return _structure.find_reach(
            lambda h, x_t: self.step(h, x_t, *self.args),
            *(_element(self.initial, 1), _element(self.x, 2)),
        )


def _smallest_block(reach: Any) -> int:
    return next(k for k in range(1, len(reach[0]) + 1) if _structure.has_blocks(reach, k))


def _bind(cell_fn: Any, x: Any, params: Any, state_dim: Any, initial_state: Any) -> _Bound:
    x = _arguments.sequences_of("parallel_rnn", x)
    leaves, tree = jax.tree.flatten(params)
    if not callable(cell_fn) or not all(isinstance(leaf, _NUMERIC) for leaf in leaves):
        raise TypeError(
            "parallel_rnn: expected a function, x, and then arrays or pytrees of arrays. Bind any "
            "other argument of the cell with functools.partial."
        )
    given = [] if initial_state is None else [jnp.asarray(initial_state)]
    numbers = [a for a in (x, *leaves, *given) if jnp.issubdtype(jnp.result_type(a), jnp.inexact)]
    result_type, dtype = _arguments.types_of("parallel_rnn", *numbers)
    x, leaves = _arguments.recast((x, leaves), result_type, dtype)
    if state_dim is None and given and given[0].ndim > 0:
        state_dim = given[0].shape[-1]
    elif state_dim is None:
        state_dim = _state_dim(cell_fn, x, jax.tree.unflatten(tree, leaves), dtype)
    size = _arguments.count_of("parallel_rnn", "state_dim", state_dim)
    initial = _arguments.initial_of(
        "parallel_rnn", given[0] if given else None, x, size, dtype=dtype
    )
    while True:  # What the cell closes over may widen the state, or make it vary between shards.
        initial, x = vary_alike([initial, x, *leaves])[:2]
        with _newton.precise_products():
            traced, after = jax.make_jaxpr(cell_fn, return_shape=True)(
                _element(initial, 1), _element(x, 2), *jax.tree.unflatten(tree, leaves)
            )
        if getattr(after, "shape", None) != (size,):
            raise ShapeError(
                f"parallel_rnn: cell_fn must map a state of shape {(size,)} to one array of that "
                f"shape; got {jax.tree.map(np.shape, after)}."
            )
        _, dtype = _arguments.types_of("parallel_rnn", initial, after.dtype)
        settled = vary_alike([initial.astype(dtype), *traced.consts])[0]
        if jax.typeof(settled) == jax.typeof(initial):
            step = _Traced(traced.jaxpr, len(traced.consts))
            return _Bound(step, initial, x, [*leaves, *traced.consts], result_type)
        if dtype != initial.dtype:
            result_type = dtype
        initial = settled


def detect_structure(
    cell_fn: Callable[..., Array], x: ArrayLike, *params: Any, state_dim: int | None = None
) -> tuple[str, int | None]:
    """The `jacobian_structure` and `block_size` that `parallel_rnn` would find by itself."""
    reach = _bind(cell_fn, x, params, state_dim, None).reach()
    block = _smallest_block(reach)
    if block == 1:
        return "diagonal", None
    return ("dense", None) if block == len(reach[0]) else ("block_diagonal", block)


def parallel_rnn(
    cell_fn: Callable[..., Array],
    x: ArrayLike,
    *params: Any,
    jacobian_structure: str = "auto",
    block_size: int | None = None,
    state_dim: int | None = None,
    newton_config: NewtonConfig | None = None,
    mode: str = "parallel",
    initial_state: ArrayLike | None = None,
) -> Array:
    """The states h[t] = cell_fn(h[t - 1], x[t], *params) of each sequence, as (B, T, N).

    Args:
        cell_fn: maps one sequence's vectors to its next state. It may close over traced values.
        x: (B, T, input_dim).
        params: arrays, or pytrees of them.
        jacobian_structure: "diagonal", "block_diagonal", "dense"; or "auto", for the smallest
            contiguous blocks that the traced cell proves. One that it does not prove is checked
            at the solution.
        block_size: for "block_diagonal"; it divides N.
        state_dim: N. By default that of `initial_state`, or else the smallest extent of a
            parameter for which the state keeps its shape.
        newton_config: by default, iterate until the result is as good as the type allows.
        mode: "parallel" or "sequential".
        initial_state: (B, N) or (N,); zero by default.

    Raises:
        ConvergenceError: see `NewtonConfig`. Under `jit`, JAX raises its own error instead.
        MemoryError: if the Jacobians cannot fit on the device.
    """
    mode = _newton.mode_of("parallel_rnn", mode, fused=False)
    _check_structure(jacobian_structure, block_size)
    cell = _bind(cell_fn, x, params, state_dim, initial_state)
    config = _newton.settle("parallel_rnn", newton_config, cell.initial.dtype)
    size = cell.initial.shape[1]
    block = {"diagonal": 1, "dense": size}.get(jacobian_structure, block_size)
    if block is not None and size % block:
        raise ValueError(f"parallel_rnn: block_size {block} must divide the state's size, {size}.")
    arrays = (cell.initial, cell.x, *cell.args)
    if mode == ApplicationMode.SEQUENTIAL:
        return _solver.sequential(cell.step, *arrays).astype(cell.result_type)
    is_proven = not _structure.has_custom_vjp(cell.step.jaxpr)
    if block is None:
        block = _smallest_block(cell.reach())
    elif block < size:
        is_proven &= _structure.has_blocks(cell.reach(), block)
    smoothness = _smoothness.smoothness_of(cell.step.jaxpr, [True])
    problem = _solver.Problem(
        "parallel_rnn", cell.step, int(block), config, is_proven, smoothness=smoothness
    )
    # A cache must not keep a jaxpr that holds tracers.
    cached = not is_traced(*cell.args[len(cell.args) - cell.step.constants :])
    return _solver.parallel(problem, *arrays, cached=cached).astype(cell.result_type)


@dataclasses.dataclass(frozen=True)
class AutoRNNCell:
    """A cell function with its Jacobian's structure. Calling it is calling `parallel_rnn`."""

    cell_fn: Callable[..., Array]
    jacobian_structure: str = "auto"
    block_size: int | None = None

    def __post_init__(self) -> None:
        _check_structure(self.jacobian_structure, self.block_size)

    def __call__(self, x: ArrayLike, *params: Any, **options: Any) -> Array:
        structure: Any = {
            "jacobian_structure": self.jacobian_structure,
            "block_size": self.block_size,
        }
        return parallel_rnn(self.cell_fn, x, *params, **structure, **options)
