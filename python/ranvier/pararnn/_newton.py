"""Newton's method on a whole trajectory, and the test of whether it has converged."""

import dataclasses
import enum
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ranvier.pararnn import _arguments, _report
from ranvier.pararnn._engine import Array

# The largest relative error that a fixed number of steps may leave.
ACCEPTED = 1e-4


class ApplicationMode(enum.StrEnum):
    """How a cell is run over time."""

    __module__ = "ranvier.pararnn"

    SEQUENTIAL = "sequential"
    PARALLEL = "parallel"
    FUSED = "fused"


def mode_of(caller: str, mode: Any, *, fused: bool = True) -> ApplicationMode:
    modes = [m.value for m in ApplicationMode if fused or m != ApplicationMode.FUSED]
    if not isinstance(mode, str) or mode not in modes:
        raise ValueError(f"{caller}: mode must be one of {modes}, got {mode!r}.")
    return ApplicationMode(mode)


@dataclasses.dataclass(unsafe_hash=True)
class NewtonConfig:
    """The settings of Newton's method.

    Its error is measured by the correction that the residual calls for: the residual itself
    understates the error by as many times as the cell remembers steps. Each component's largest
    correction is divided by its largest value in the sequence.

    Args:
        max_its: the number of steps; with `tol`, the most that are taken.
        omega_sor: the share of each correction that is applied, between 0 and 2.
        tol: stop after a correction this small. With `None`, all steps are taken, and the next
            correction must be within 1e-4.
        on_failure: "raise" an error; give "nan" for the sequences that failed; or "accept" the
            last iterate, whatever it is, which saves computing the next correction.
    """

    __module__ = "ranvier.pararnn"

    max_its: int = 3
    omega_sor: float = 1.0
    tol: float | None = None
    on_failure: str = "raise"

    def __post_init__(self) -> None:
        self.max_its = _arguments.count_of("NewtonConfig", "max_its", self.max_its, 0)
        if self.max_its >= 2**31 - 1:
            raise ValueError(f"NewtonConfig: max_its must be below 2**31 - 1, got {self.max_its}.")
        if not isinstance(self.omega_sor, numbers.Real) or not 0 < self.omega_sor < 2:
            raise ValueError(
                f"NewtonConfig: omega_sor must be above 0 and below 2, got {self.omega_sor!r}."
            )
        if self.tol is not None and not (
            isinstance(self.tol, numbers.Real) and 0 < self.tol < math.inf
        ):
            raise ValueError(f"NewtonConfig: tol must be None or above 0, got {self.tol!r}.")
        if self.on_failure not in (choices := ("raise", "nan", "accept")):
            raise ValueError(
                f"NewtonConfig: on_failure must be one of {choices}, got {self.on_failure!r}."
            )
        self.omega_sor = float(self.omega_sor)
        self.tol = None if self.tol is None else float(self.tol)


def settle(caller: str, config: NewtonConfig | None, dtype: Any) -> NewtonConfig:
    """A checked copy that nobody changes. `None` iterates to about the type's precision."""
    if config is None:
        # The correction is applied, so what remains is near its square.
        return NewtonConfig(max_its=100, tol=1e-9 if dtype == np.float64 else ACCEPTED)
    if not isinstance(config, NewtonConfig):
        raise TypeError(f"{caller}: newton_config must be a NewtonConfig or None, got {config!r}.")
    return dataclasses.replace(config)


def precise_products() -> Any:
    """A context for tracing a cell. A GPU's default rounding is too coarse to converge under."""
    chosen = jax.default_matmul_precision.value
    return jax.default_matmul_precision(chosen or "highest")


def _relative_size(correction: Array, states: Array) -> Array:
    """For each sequence of (batch, steps, ...). A component near zero borrows the others' scale."""
    shape = (*states.shape[:2], math.prod(states.shape[2:]))
    change, scale = (
        jnp.abs(jax.lax.stop_gradient(a)).reshape(shape).max(1, initial=0)
        for a in (correction, states)
    )
    floor = 0.01 * jnp.minimum(scale.max(1, keepdims=True, initial=0), 1)
    sizes = change / (scale + floor + jnp.finfo(states.dtype).tiny)
    # A vectorised maximum may drop NaN, but a sum cannot.
    return sizes.max(1, initial=0) + (0 * correction).reshape(shape).sum((1, 2))


def _is_small_everywhere(correction: Array, states: Array, tol: float) -> Array:
    """Whether the correction is small even where the states are far below their largest.

    Otherwise one outlier would end the iteration for all other steps. This only prolongs it, and
    is no ground for failure, since the rounding of large states can linger in small ones.
    """
    sizes = jnp.abs(states)
    usual = jnp.exp(jnp.log1p(sizes).mean(1, keepdims=True))
    return ~(jnp.abs(correction) > tol * (16 * usual + sizes)).any()


def iterate(
    states: Array, correction_of: Callable[[Array], Array], config: NewtonConfig
) -> tuple[Array, Array]:
    """The last iterate, and the size of each sequence's last correction."""
    is_checked = config.on_failure != "accept"

    def improve(done: Array, states: Array) -> tuple[Array, Array, Array]:
        with precise_products():
            correction = correction_of(states).astype(states.dtype)
        moved = states + config.omega_sor * correction
        if is_checked:
            # After an overflow, later iterations can still mend a state that has stayed finite.
            moved = jnp.where((done < config.max_its) & jnp.isfinite(moved), moved, states)
        return moved, _relative_size(correction, states), correction

    rounds = config.max_its + is_checked
    unknown = jnp.full_like(_relative_size(states, states), np.inf)
    if (tol := config.tol) is None:
        return jax.lax.fori_loop(
            0, rounds, lambda done, last: improve(done, last[0])[:2], (states, unknown)
        )

    def improve_and_test(loop: Any) -> Any:
        done, _, states, _ = loop
        moved, sizes, correction = improve(done, states)
        is_near = (sizes <= tol).all()
        is_final = jax.lax.cond(
            is_near, lambda: _is_small_everywhere(correction, moved, tol), lambda: is_near
        )
        return done + 1, is_final, moved, sizes

    zero = jnp.zeros_like(unknown.sum(), np.int32)
    start = (zero, zero > 0, states, unknown)
    return jax.lax.while_loop(lambda loop: (loop[0] < rounds) & ~loop[1], improve_and_test, start)[
        2:
    ]


def vouch(
    caller: str, states: Array, sizes: Array, config: NewtonConfig, may_raise: bool = True
) -> Array:
    """The states of `iterate`, after `on_failure`."""
    if config.on_failure == "accept":
        return states
    limit, more = config.tol or ACCEPTED, max(10 * config.max_its, 10)
    message = (
        f"{caller}: Newton's method did not converge to a relative error of {limit:g} in "
        f"{config.max_its} step(s). Pass newton_config=NewtonConfig(max_its={more}, "
        f"tol={limit:g}), or use mode='sequential'. More steps do not help if an input is not "
        "finite, the tolerance is below the type's rounding, or a hand-written Jacobian or "
        "linear_solve has the wrong sign."
    )
    error = _report.ConvergenceError if may_raise else None
    return _report.vouch(
        states, sizes, limit, message if config.on_failure == "raise" else None, error
    )


def newton_solve(
    h0: ArrayLike,
    compute_negative_residuals: Callable[[Array], Array],
    compute_jacobians: Callable[[Array], Any],
    linear_solve: Callable[[Any, Array], Array],
    newton_config: NewtonConfig | None = NewtonConfig(),  # noqa: B008
) -> Array:
    """Repeats `h += omega_sor * linear_solve(compute_jacobians(h), compute_negative_residuals(h))`.

    `h0` is (B, T, ...); with fewer than three axes it is one sequence.

    Raises:
        ConvergenceError: as `newton_config` says.
    """
    h0 = jnp.asarray(h0)
    h0 = h0.astype(jnp.result_type(float, h0))
    config = settle("newton_solve", newton_config, h0.dtype)
    shape = h0.shape if h0.ndim > 2 else (1, *h0.shape, 1, 1)

    def correction_of(states: Array) -> Array:
        h = states.reshape(h0.shape)
        return linear_solve(compute_jacobians(h), compute_negative_residuals(h)).reshape(shape)

    states, sizes = iterate(h0.reshape(shape), correction_of, config)
    return vouch("newton_solve", states, sizes, config).reshape(h0.shape)
