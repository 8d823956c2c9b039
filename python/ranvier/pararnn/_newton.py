"""Newton's method on a whole trajectory, and the test of whether it has converged."""

import dataclasses
import enum
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ranvier.pararnn import _arguments, _measures, _report
from ranvier.pararnn._engine import Array

# The largest relative error that a fixed number of steps may leave.
ACCEPTED = 1e-4
# A whole correction that is applied leaves about its square, so locally it may be this much larger.
_APPLIED_SLACK = 16
# Further steps to wait for the local size, once the overall one is within the tolerance.
_PATIENCE = 6


class ApplicationMode(enum.StrEnum):
    """How a cell is run over time."""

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
    understates the error by as many times as the cell remembers steps. Each component is judged at
    its own size at each step. Where only small states are left in doubt, a cell's sequence is
    computed step by step instead.

    Args:
        max_its: the number of steps; with `tol`, the most that are taken.
        omega_sor: the share of each correction that is applied, between 0 and 2.
        tol: stop after a correction this small. With `None`, all steps are taken, and the next
            correction must be within 1e-4.
        on_failure: "raise" an error; give "nan" for the sequences that failed; or "accept" the
            last iterate, whatever it is, which saves computing the next correction.
    """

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


def _default_tolerance(dtype: Any) -> float:
    return 1e-9 if dtype == np.float64 else ACCEPTED


def settle(caller: str, config: NewtonConfig | None, dtype: Any) -> NewtonConfig:
    """A checked copy that nobody changes. `None` iterates to about the type's precision."""
    if config is None:
        # The correction is applied, so what remains is near its square.
        return NewtonConfig(max_its=100, tol=_default_tolerance(dtype))
    if not isinstance(config, NewtonConfig):
        raise TypeError(f"{caller}: newton_config must be a NewtonConfig or None, got {config!r}.")
    return dataclasses.replace(config)


def precise_products() -> Any:
    """A context for tracing a cell. A GPU's default rounding is too coarse to converge under."""
    chosen = jax.default_matmul_precision.value
    return jax.default_matmul_precision(chosen or "highest")


def local_limit(config: NewtonConfig, dtype: Any) -> float:
    """The largest `local_size` of a last correction. It is never so tight as to meet rounding."""
    if config.tol is None:
        return ACCEPTED
    slack = _APPLIED_SLACK if config.omega_sor == 1 else 1
    return max(config.tol, slack * _default_tolerance(dtype))


class _Progress(NamedTuple):
    done: Array
    waited: Array  # The steps so far whose overall size was within the tolerance.
    states: Array
    overall: Array
    local: Array


def iterate(
    states: Array,
    correction_of: Callable[[Array], Array],
    config: NewtonConfig,
    sweep: Callable[[], Array] | None = None,
    is_doubtful: Callable[[Array, Array], Array] | None = None,
) -> tuple[Array, Array]:
    """The solution, and the size of each sequence's last correction.

    A sequence whose overall size is beyond the tolerance has failed. One whose local size is small
    too has converged. Between the two, an error in small states cannot be told from the rounding of
    large ones, so `sweep()` computes the sequence step by step; without it, the sequence fails.

    `is_doubtful(states, correction)` says for each sequence whether the correction misleads.
    """
    is_checked = config.on_failure != "accept"
    rounds = config.max_its + is_checked
    tol, limit = config.tol or ACCEPTED, local_limit(config, states.dtype)

    def improve(states: Array) -> tuple[Array, Array]:
        with precise_products():
            correction = correction_of(states).astype(states.dtype)
        moved = states + config.omega_sor * correction
        # After an overflow, later iterations can still mend a state that has stayed finite.
        return jnp.where(jnp.isfinite(moved), moved, states) if is_checked else moved, correction

    def local_size(states: Array, correction: Array) -> Array:
        size = _measures.local_size(correction, states)
        if is_doubtful is None:
            return size
        with precise_products():
            return jnp.where(is_doubtful(states, correction), np.inf, size)

    unknown = jnp.full_like(_measures.overall_size(states, states), np.inf)

    def advance(last: _Progress) -> _Progress:
        moved, correction = improve(last.states)
        overall = _measures.overall_size(correction, last.states)
        is_near = (overall <= tol).all()
        local = jax.lax.cond(
            is_near | (last.done == rounds - 1),
            lambda: local_size(last.states, correction),
            lambda: unknown,
        )
        moved = jnp.where(last.done < config.max_its, moved, last.states)
        return _Progress(last.done + 1, last.waited + is_near, moved, overall, local)

    def goes_on(last: _Progress) -> Array:
        is_settled = (last.local <= limit).all()
        if sweep is not None:
            is_settled |= last.waited > _PATIENCE
        return (last.done < rounds) & ~(is_settled & (last.overall <= tol).all())

    if config.tol is None:
        states = jax.lax.fori_loop(0, config.max_its, lambda _, last: improve(last)[0], states)
        if not is_checked:
            return states, unknown
        correction = improve(states)[1]
        overall, local = _measures.overall_size(correction, states), local_size(states, correction)
    else:
        zero = jnp.zeros_like(unknown.sum(), np.int32)
        start = _Progress(zero, zero, states, unknown, unknown)
        *_, states, overall, local = jax.lax.while_loop(goes_on, advance, start)
    if not is_checked:
        return states, overall
    in_doubt = (overall <= tol) & ~(local <= limit)
    if sweep is None:
        return states, jnp.where(in_doubt, local, overall)
    return _swept_where(in_doubt, states, sweep), overall


def _swept_where(chosen: Array, states: Array, sweep: Callable[[], Array]) -> Array:
    """A loop of at most one turn, since under `vmap` a `cond` would always sweep."""

    def replace(last: tuple[Array, Array]) -> tuple[Array, Array]:
        is_due, states = last
        with precise_products():
            swept = sweep().astype(states.dtype)
        return is_due & False, jnp.where(chosen.reshape(-1, *[1] * (swept.ndim - 1)), swept, states)

    return jax.lax.while_loop(lambda last: last[0], replace, (chosen.any(), states))[1]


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
