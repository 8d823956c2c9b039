"""Cells whose authors write the Jacobians and the backward step by hand."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ranvier._custom.primitive import _vary_alike
from ranvier._errors import ShapeError
from ranvier.pararnn import _auto, _newton, _scan, _solver
from ranvier.pararnn._engine import Array
from ranvier.pararnn._newton import ApplicationMode, NewtonConfig


class BaseRNNCell(abc.ABC):
    """A cell for `apply_rnn`, which takes the class itself.

    `h` is the whole trajectory (B, T, ...) and `x` the whole input, except in `recurrence_step`.
    The state before the first step is zero. J[t] is the derivative of step t by the state before.
    """

    __module__ = "ranvier.pararnn"

    #: How many leading parameters are differentiable. `None` means all that are arrays.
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
    present = [term for term in terms if term is not None]
    return jax.tree.map(lambda first, *rest: sum(rest, first), *present) if present else None


def _in_parallel(cell: Any, state_dim: int, config: Any, x: Array, params: tuple[Any, ...]) -> Any:
    count = _differentiable(cell, params)
    # Traced values must be arguments of the custom rule; anything else must not be.
    places = [i for i, p in enumerate(params) if i < count or isinstance(p, jax.Array)]

    def merged(arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        given = dict(zip(places, arrays, strict=True))
        return tuple(given.get(i, param) for i, param in enumerate(params))

    def forward(x: Array, *arrays: Any) -> tuple[Any, Any]:
        p = merged(arrays)

        def correction_of(h: Array) -> Array:
            after = _every_step(cell, x, _solver.delayed(h, jnp.zeros_like(h[:, 0])), p)
            return cell.linear_solve(cell.compute_jacobians(h, x, *p), after - h)

        guess = cell.assemble_initial_guess(x, state_dim, *p)
        dtype = jax.eval_shape(lambda: _every_step(cell, x, guess, p)).dtype
        settled = _newton.settle("apply_rnn", config, dtype)
        h, sizes = _newton.iterate(_vary_alike([guess.astype(dtype), x])[0], correction_of, settled)
        h = _newton.vouch("apply_rnn", h, sizes, settled)
        return cell.post_process(h, x, *p), (h, x, arrays)

    def backward(saved: Any, grad_y: Array) -> tuple[Any, ...]:
        _require(cell, "compute_jacobians_bwd", "backprop_to_params")
        h, x, arrays = saved
        p = merged(arrays)
        direct = cell.backprop_post_process(grad_y, x, h, *p)
        grad_h, *direct = direct if isinstance(direct, tuple | list) else [direct]
        grad_h = grad_h + 0 * h  # A trajectory that failed is NaN, and so is its gradient.
        jac = cell.compute_jacobians_bwd(h, x, *p)
        dl_dh = jnp.flip(cell.linear_solve(jac, jnp.flip(grad_h, 1)), 1)
        grads = cell.backprop_to_params(dl_dh, x, h, *p)
        if not isinstance(grads, tuple | list) or len(grads) < 1 + count:
            raise ValueError(
                f"apply_rnn: {cell.__name__}.backprop_to_params must return a tuple of the "
                f"gradients of x and of {count} parameter(s)."
            )
        direct += [None] * (1 + count - len(direct))
        return *map(_add, grads[: 1 + count], direct), *[None] * (len(arrays) - count)

    solve = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
    solve.defvjp(forward, backward)
    leaves, tree = jax.tree.flatten((x, *(params[i] for i in places)))
    return solve(*jax.tree.unflatten(tree, _vary_alike(leaves)))


def apply_rnn(
    cell_cls: type[BaseRNNCell],
    x: ArrayLike,
    state_dim: int,
    mode: str = "parallel",
    newton_config: NewtonConfig | None = NewtonConfig(),  # noqa: B008
    *params: Any,
) -> Array:
    """Runs a `BaseRNNCell` subclass over x, (B, T, input_dim). "fused" means "parallel" here.

    Sequential mode uses only the forward methods, so its gradient is a check on the others.
    """
    mode = _newton.mode_of("apply_rnn", mode)
    x = _auto.sequences_of("apply_rnn", x)
    state_dim = _newton.count_of("apply_rnn", "state_dim", state_dim)
    if not (isinstance(cell_cls, type) and issubclass(cell_cls, BaseRNNCell)):
        raise TypeError(f"apply_rnn: expected a subclass of BaseRNNCell, got {cell_cls!r}.")
    is_parallel = mode != ApplicationMode.SEQUENTIAL and 0 not in x.shape[:2]
    _require(cell_cls, "recurrence_step", *["compute_jacobians"] * is_parallel)
    guess = jax.eval_shape(lambda: cell_cls.assemble_initial_guess(x, state_dim, *params))
    if guess.shape[:2] != x.shape[:2] or guess.ndim < 3:
        raise ShapeError(
            f"apply_rnn: expected an initial guess of shape {x.shape[:2]} + the state's; got "
            f"{guess.shape}."
        )
    if is_parallel:
        return _in_parallel(cell_cls, state_dim, newton_config, x, params)

    def advance(h: Array, x_t: Array) -> tuple[Array, Array]:
        h = cell_cls.recurrence_step(x_t, h, *params)
        return h, h

    arrays = [leaf for leaf in jax.tree.leaves(params) if isinstance(leaf, jax.Array)]
    dtype = jnp.result_type(guess.dtype, x, *arrays)
    start = _vary_alike([jnp.zeros((len(x), *guess.shape[2:]), dtype), x, *arrays])[0]
    h = jax.lax.scan(advance, start, x.swapaxes(0, 1))[1].swapaxes(0, 1)
    return cell_cls.post_process(h, x, *params)
