"""Cells whose authors write the Jacobians and the backward step by hand."""

import abc
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ranvier._runtime.errors import ShapeError
from ranvier._runtime.primitive import vary_alike
from ranvier.pararnn import _arguments, _derivatives, _measures, _newton, _scan, _solver
from ranvier.pararnn._engine import Array
from ranvier.pararnn._newton import ApplicationMode, NewtonConfig
from ranvier.pararnn._smoothness import Smoothness, smoothness_of

# The share of a correction that may be due to an error in the hand-written Jacobians.
_JACOBIAN_ERROR = 1e-4
_DERIVATIVE_LIMIT = (
    "apply_rnn: a hand-written backward pass gives only first derivatives in reverse mode "
    "(jax.grad, jax.vjp). For forward mode or higher orders, use mode='sequential' or parallel_rnn."
)


class BaseRNNCell(abc.ABC):
    """A cell for `apply_rnn`, which takes the class itself.

    `h` is the whole trajectory (B, T, ...) and `x` the whole input, except in `recurrence_step`.
    J[t] is the derivative of step t by the state before. The methods take the state before step 0
    to be zero; given another, `apply_rnn` differentiates that one step by itself.
    """

    #: How many leading parameters are differentiable. `None` means those before the first that is
    #: not an array.
    num_array_params: ClassVar[int | None] = None

    @staticmethod
    @abc.abstractmethod
    def recurrence_step(x: Array, h: Array, *params: Any) -> Array:
        """The next state, from one step's input (B, input_dim) and the state before (B, ...)."""

    @staticmethod
    @abc.abstractmethod
    def compute_jacobians(h: Array, x: Array, *params: Any) -> Array:
        """-J[t], for each step."""

    @staticmethod
    @abc.abstractmethod
    def compute_jacobians_bwd(h: Array, x: Array, *params: Any) -> Array:
        """At place t, the transpose of -J[T - t]. Place 0 is not read."""

    @staticmethod
    def linear_solve(jac: Array, rhs: Array) -> Array:
        """y[t] = -jac[t] y[t - 1] + rhs[t]. The sign undoes that of `compute_jacobians`."""
        if jac.ndim == rhs.ndim:
            flat = (*rhs.shape[:2], -1)
            return _scan.parallel_reduce_diag(-jac.reshape(flat), rhs.reshape(flat)).reshape(
                rhs.shape
            )
        if jac.ndim == 4:
            return _scan.parallel_reduce_dense(-jac, rhs)
        return _scan.parallel_reduce_block_diag(-jac, rhs.reshape(jac.shape[:-1])).reshape(
            rhs.shape
        )

    @staticmethod
    @abc.abstractmethod
    def backprop_to_params(dl_dh: Array, x: Array, h: Array, *params: Any) -> tuple[Any, ...]:
        """Pulls each state's cotangent through its own step: to x, then to each parameter."""

    @staticmethod
    def post_process(h: Array, x: Array, *params: Any) -> Array:
        """The output."""
        return h

    @classmethod
    def backprop_post_process(cls, grad_y: Array, x: Array, h: Array, *params: Any) -> Any:
        """The cotangent of h; or a tuple of those of h, x and the parameters, `None` for zero.

        By default, autodiff finds them.
        """
        count = _differentiable(cls, params)
        arrays, rest = params[:count], params[count:]
        return jax.vjp(lambda *a: cls.post_process(*a, *rest), h, x, *arrays)[1](grad_y)

    @classmethod
    def assemble_initial_guess(cls, x: Array, state_dim: int, *params: Any) -> Array:
        """The trajectory that Newton's method starts from. It gives the state's shape too."""
        before = jnp.zeros_like(x, jnp.result_type(float, x), shape=(*x.shape[:2], state_dim))
        return _every_step(cls, x, before, params)


def _differentiable(cell: Any, params: tuple[Any, ...]) -> int:
    if cell.num_array_params is None:
        return next((i for i, p in enumerate(params) if not hasattr(p, "shape")), len(params))
    if not 0 <= cell.num_array_params <= len(params):
        raise ValueError(
            f"apply_rnn: {cell.__name__} has num_array_params = {cell.num_array_params}, but "
            f"{len(params)} parameter(s) were passed. They follow mode and newton_config."
        )
    return cell.num_array_params


def _require(cell: Any, *methods: str) -> None:
    if lacking := [name for name in methods if name in cell.__abstractmethods__]:
        raise TypeError(f"apply_rnn: {cell.__name__} must define {' and '.join(lacking)}.")


def _every_step(cell: Any, x: Array, before: Array, params: tuple[Any, ...]) -> Array:
    return jax.vmap(lambda x_t, h: cell.recurrence_step(x_t, h, *params), 1, 1)(x, before)


def _add(*terms: Any) -> Any:
    """The sum of gradients, each of which may be `None`. That of integers stays as it is."""

    def total(*leaves: Any) -> Any:
        is_empty = any(jnp.result_type(leaf) == jax.dtypes.float0 for leaf in leaves)
        return leaves[0] if is_empty else sum(leaves[1:], leaves[0])

    present = [term for term in terms if term is not None]
    return jax.tree.map(total, *present) if present else None


def _pull_back(
    cell: Any, grad_y: Array, h: Array, initial: Array | None, x: Array, params: tuple[Any, ...]
) -> tuple[Any, ...]:
    """The gradients of the initial state, x and the differentiable parameters."""
    _require(cell, "compute_jacobians_bwd", "backprop_to_params")
    count = _differentiable(cell, params)
    direct = cell.backprop_post_process(grad_y, x, h, *params)
    grad_h, *direct = direct if isinstance(direct, tuple | list) else [direct]
    direct += [None] * (1 + count - len(direct))
    grad_h = grad_h + 0 * h  # A trajectory that failed is NaN, and so is its gradient.
    jac = cell.compute_jacobians_bwd(h, x, *params)
    dl_dh = jnp.flip(cell.linear_solve(jac, jnp.flip(grad_h, 1)), 1)
    grad_initial, by_first_step = None, [None] * (1 + count)
    if initial is not None:  # The cell's own method would take step 0 from a state of zero.

        def first_step(initial: Array, x: Array, *arrays: Any) -> Array:
            return cell.recurrence_step(x[:, 0], initial, *arrays, *params[count:])

        pull = jax.vjp(first_step, initial, x, *params[:count])[1]
        grad_initial, *by_first_step = pull(dl_dh[:, 0])
        dl_dh = dl_dh.at[:, 0].set(0)
    grads = cell.backprop_to_params(dl_dh, x, h, *params)
    if not isinstance(grads, tuple | list) or len(grads) < 1 + count:
        raise ValueError(
            f"apply_rnn: {cell.__name__}.backprop_to_params must return a tuple of the "
            f"gradients of x and of {count} parameter(s)."
        )
    return grad_initial, *map(_add, grads[: 1 + count], direct, by_first_step)


def _sweep(cell: Any, initial: Array, x: Array, params: tuple[Any, ...]) -> Array:
    def advance(h: Array, x_t: Array) -> tuple[Array, Array]:
        h = cell.recurrence_step(x_t, h, *params).astype(h.dtype)
        return h, h

    arrays = [leaf for leaf in jax.tree.leaves(params) if isinstance(leaf, jax.Array)]
    start = vary_alike([initial, x, *arrays])[0]
    return jax.lax.scan(advance, start, x.swapaxes(0, 1))[1].swapaxes(0, 1)


def _solve(
    cell: Any, state_dim: int, config: Any, initial: Array | None, x: Array, params: tuple[Any, ...]
) -> Array:
    guess = cell.assemble_initial_guess(x, state_dim, *params)
    dtype = jax.eval_shape(lambda: _every_step(cell, x, guess, params)).dtype
    dtype = dtype if initial is None else jnp.promote_types(dtype, initial.dtype)
    guess = vary_alike([guess.astype(dtype), x])[0]
    start = jnp.zeros_like(guess[:, 0]) if initial is None else initial.astype(dtype)
    config = _newton.settle("apply_rnn", config, dtype)

    def step_all(h: Array) -> Array:
        return _every_step(cell, x, _solver.delayed(h, start), params).astype(dtype)

    def correction_of(h: Array) -> Array:
        return cell.linear_solve(cell.compute_jacobians(h, x, *params), step_all(h) - h)

    def is_doubtful(h: Array, correction: Array) -> Array:
        """Whether the cell's solution of a linear recurrence disobeys the step's derivative."""
        solved = cell.linear_solve(cell.compute_jacobians(h, x, *params), correction).astype(dtype)
        slope = jax.jvp(step_all, (h,), (solved,))[1]
        misfit = _measures.overall_size(slope + correction - solved, solved)
        doubtful = ~(misfit <= _JACOBIAN_ERROR)
        if smoothness == Smoothness.JUMPS:
            limit = _newton.local_limit(config, dtype)
            doubtful |= _solver.crosses_a_jump(step_all, h + correction, limit)
        return doubtful

    smoothness = smoothness_of(jax.make_jaxpr(step_all)(guess).jaxpr, [True])
    sweep = functools.partial(_sweep, cell, start, x, params)
    if smoothness != Smoothness.UNKNOWN:
        h, sizes = _newton.iterate(guess, correction_of, config, sweep, is_doubtful)
    elif config.on_failure == "accept":
        h, sizes = _newton.iterate(guess, correction_of, config)
    else:
        _solver.warn_of_sweep("apply_rnn")
        h = sweep()
        sizes = (0 * h).sum(range(1, h.ndim))
    return _newton.vouch("apply_rnn", h, sizes, config)


def _in_parallel(
    cell: Any, state_dim: int, config: Any, initial: Array | None, x: Array, params: tuple[Any, ...]
) -> Any:
    count = _differentiable(cell, params)
    message = (
        f"apply_rnn: {cell.__name__} gives gradients for only its first {count} parameter(s). "
        "Raise its num_array_params, or pass the others through jax.lax.stop_gradient."
    )
    # Traced values must be arguments of the custom rule; anything else must not be.
    others, structure = jax.tree.flatten(_derivatives.constant(params[count:], message))
    traced = {i: leaf for i, leaf in enumerate(others) if isinstance(leaf, jax.Array)}

    def merged(own: Any, traced: dict[int, Array]) -> tuple[Any, ...]:
        leaves = [traced.get(i, leaf) for i, leaf in enumerate(others)]
        return *own, *jax.tree.unflatten(structure, leaves)

    def forward(initial: Array | None, x: Array, *rest: Any) -> tuple[Any, Any]:
        p = merged(*rest)
        h = _solve(cell, state_dim, config, initial, x, p)
        return cell.post_process(h, x, *p), (h, initial, x, rest)

    def backward(saved: Any, grad_y: Array) -> tuple[Any, ...]:
        h, initial, x, rest = saved
        grad_initial, grad_x, *grads = _pull_back(cell, grad_y, h, initial, x, merged(*rest))
        return grad_initial, grad_x, tuple(grads), None

    solve = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
    solve.defvjp(forward, backward)
    leaves, tree = jax.tree.flatten((initial, x, params[:count], traced))
    guarded = _derivatives.first_in_reverse(vary_alike(leaves), _DERIVATIVE_LIMIT)
    return solve(*jax.tree.unflatten(tree, guarded))


def apply_rnn(
    cell_cls: type[BaseRNNCell],
    x: ArrayLike,
    state_dim: int,
    mode: str = "parallel",
    newton_config: NewtonConfig | None = NewtonConfig(),  # noqa: B008
    *params: Any,
    initial_state: ArrayLike | None = None,
) -> Array:
    """Runs a `BaseRNNCell` subclass over x, (B, T, input_dim). "fused" means "parallel" here.

    Sequential mode uses only the forward methods, so its gradient is a check on the others.
    `initial_state` is one state, or one for each sequence; it is zero by default.
    """
    mode = _newton.mode_of("apply_rnn", mode)
    x = _arguments.sequences_of("apply_rnn", x)
    state_dim = _arguments.count_of("apply_rnn", "state_dim", state_dim)
    if not (isinstance(cell_cls, type) and issubclass(cell_cls, BaseRNNCell)):
        raise TypeError(f"apply_rnn: expected a subclass of BaseRNNCell, got {cell_cls!r}.")
    is_parallel = mode != ApplicationMode.SEQUENTIAL and 0 not in x.shape[:2]
    _require(cell_cls, "recurrence_step", *["compute_jacobians"] * is_parallel)
    given = None if initial_state is None else jnp.asarray(initial_state)
    numbers = _arguments.inexact_arrays((given, x, params))
    result, dtype = _arguments.types_of("apply_rnn", *numbers)
    x, params = _arguments.recast((x, params), result, dtype)
    guess = jax.eval_shape(lambda: cell_cls.assemble_initial_guess(x, state_dim, *params))
    if guess.shape[:2] != x.shape[:2] or guess.ndim < 3:
        raise ShapeError(
            f"apply_rnn: expected an initial guess of shape {x.shape[:2]} + the state's; got "
            f"{guess.shape}."
        )
    state_type = jnp.promote_types(dtype, guess.dtype)
    initial = _arguments.initial_of("apply_rnn", given, x, *guess.shape[2:], dtype=state_type)
    if is_parallel:
        start = None if given is None else initial
        y = _in_parallel(cell_cls, state_dim, newton_config, start, x, params)
    else:
        y = cell_cls.post_process(_sweep(cell_cls, initial, x, params), x, *params)
    return _arguments.recast(y, dtype, result)
