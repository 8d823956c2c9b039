"""Any cell over time: step by step, or by Newton's method with Jacobians from autodiff."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ranvier._runtime.errors import PerformanceWarning
from ranvier.pararnn import _measures, _newton, _report, _scan
from ranvier.pararnn._engine import Array
from ranvier.pararnn._smoothness import Smoothness

# `step(h, x_t, *args)` on one sequence's vectors. It closes over no traced value.
Step = Callable[..., Array]


def sequential(step: Step, initial: Array, x: Array, *args: Any) -> Array:
    """The states (B, T, N) that follow `initial` (B, N)."""

    def advance(h: Array, x_t: Array) -> tuple[Array, Array]:
        h = jax.vmap(lambda h, x_t: step(h, x_t, *args))(h, x_t)
        return h, h

    return jax.lax.scan(advance, initial, x.swapaxes(0, 1))[1].swapaxes(0, 1)


def delayed(states: Array, initial: Array) -> Array:
    """The state before each step."""
    return jnp.concatenate([initial[:, None], states], axis=1)[:, :-1]


def everywhere(step: Step, before: Array, x: Array, *args: Any) -> Array:
    """Every step of every sequence at once."""
    return jax.vmap(jax.vmap(lambda h, x_t: step(h, x_t, *args)))(before, x)


def crosses_a_jump(step_all: Callable[[Array], Array], corrected: Array, limit: float) -> Array:
    """For each sequence, whether a small correction has left a large residual."""
    return ~(_measures.local_size(step_all(corrected) - corrected, corrected) <= limit)


def warn_of_sweep(caller: str) -> None:
    warnings.warn(
        f"{caller}: the cell's derivative by its state is not known to be the true one, since it "
        "passes through stop_gradient, a custom rule or a kernel. Newton's method cannot measure "
        "its error then, so the states are computed step by step. Gradients stay parallel.",
        PerformanceWarning,
        stacklevel=4,
    )


@dataclasses.dataclass(frozen=True)
class Problem:
    """A cell whose Jacobian has contiguous blocks of `block` components, and how to solve it."""

    caller: str
    step: Step
    block: int
    config: _newton.NewtonConfig
    # If not, the blocks or the linearity of the cell's backward rules are checked at the solution.
    is_proven: bool = True
    backend: str | None = None
    smoothness: Smoothness = Smoothness.SMOOTH

    @property
    def must_sweep(self) -> bool:
        return self.smoothness == Smoothness.UNKNOWN and self.config.on_failure != "accept"

    def linearise(self, before: Array, x: Array, *args: Any) -> tuple[Array, Array]:
        """The next states, and the Jacobians as `_scan.scan` takes them."""

        def one(h: Array, x_t: Array) -> tuple[Array, Array]:
            after, pull = jax.vjp(lambda h: self.step(h, x_t, *args), h)
            # One cotangent picks the same row of every block.
            places = np.arange(h.size) % self.block

            def row(index: Any) -> Array:
                return pull(jnp.zeros_like(after) + (places == index))[0].reshape(-1, self.block)

            if self.block <= 4:  # XLA fuses these with the step.
                return after, jnp.stack([row(index) for index in range(self.block)], axis=1)
            return after, jax.vmap(row, out_axes=1)(jnp.arange(self.block))

        return jax.vmap(jax.vmap(one))(before, x)

    def scan(self, jac: Array, rhs: Array, adjoint: bool = False) -> Array:
        blocked = rhs.reshape(jac.shape[:-1])
        return _scan.scan(jac, blocked, adjoint=adjoint, backend=self.backend).reshape(rhs.shape)

    def misfit(self, before: Array, x: Array, *args: Any) -> Array:
        """For each sequence, the share of a generic cotangent's image that the blocks miss."""
        after, pull = jax.vjp(lambda h: everywhere(self.step, h, x, *args), before)
        draws = np.random.default_rng(0).uniform(-1, 1, after.shape[-1]).astype(after.dtype)
        probe = jnp.zeros_like(after) + draws
        jac = self.linearise(before, x, *args)[1]
        ours = _scan.times(jac, probe.reshape(jac.shape[:-1]), True).reshape(after.shape)
        large = 2.0**30  # It changes no rounding, but any rule that clips will clip.
        gap = jnp.abs(pull(large * probe)[0] / large - ours).max((1, 2))
        return jnp.nan_to_num(gap / jnp.maximum(jnp.abs(ours).max((1, 2)), 0.01))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(problem: Problem, initial: Array, x: Array, *args: Any) -> tuple[Array, Array]:
    def correction_of(states: Array) -> Array:
        after, jac = problem.linearise(delayed(states, initial), x, *args)
        return problem.scan(jac, after - states)

    def step_all(states: Array) -> Array:
        return everywhere(problem.step, delayed(states, initial), x, *args)

    def is_doubtful(states: Array, correction: Array) -> Array:
        limit = _newton.local_limit(problem.config, states.dtype)
        return crosses_a_jump(step_all, states + correction, limit)

    sweep = functools.partial(sequential, problem.step, initial, x, *args)
    if problem.must_sweep:
        states = sweep()
        return states, (0 * states).sum((1, 2))  # States that are not finite count as a failure.
    guess = jax.vmap(jax.vmap(lambda h, x_t: problem.step(h, x_t, *args), (None, 0)))(initial, x)
    doubt = is_doubtful if problem.smoothness == Smoothness.JUMPS else None
    return _newton.iterate(guess, correction_of, problem.config, sweep, doubt)


@functools.partial(_solve.defjvp, symbolic_zeros=True)
def _solve_jvp(problem: Problem, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The solution's tangent obeys the linearised recurrence; no iteration is differentiated."""
    states, sizes = _solve(problem, *primals)
    moving = {i: t for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}

    def one_step(changed: dict[int, Any]) -> Array:
        initial, *rest = (changed.get(i, primal) for i, primal in enumerate(primals))
        return everywhere(problem.step, delayed(states, initial), *rest)

    drive = jax.jvp(one_step, ({i: primals[i] for i in moving},), (moving,))[1]
    jac = problem.linearise(delayed(states, primals[0]), *primals[1:])[1]
    return (states, sizes), (problem.scan(jac, drive), jnp.zeros_like(sizes))


def _solve_and_fit(problem: Problem, initial: Array, *rest: Any) -> tuple[Array, Array, Any]:
    states, sizes = _solve(problem, initial, *rest)
    if problem.is_proven or problem.config.on_failure == "accept":
        return states, sizes, None
    return states, sizes, problem.misfit(*jax.lax.stop_gradient((delayed(states, initial), *rest)))


_solve_compiled = jax.jit(_solve_and_fit, static_argnums=0)


def parallel(
    problem: Problem,
    initial: Array,
    x: Array,
    *args: Any,
    may_raise: bool = True,
    cached: bool = True,
) -> Array:
    """As `sequential`. Within `shard_map`, the arrays must vary alike."""
    shape = (*x.shape[:2], initial.shape[1] // problem.block, problem.block, problem.block)
    if 0 in shape:
        return sequential(problem.step, initial, x, *args)
    # Reverse mode holds about two more arrays of that size while it computes the Jacobians.
    _scan.check_fits(shape, initial.dtype, 3)
    if problem.must_sweep:
        warn_of_sweep(problem.caller)
    solve = _solve_compiled if cached else _solve_and_fit
    states, sizes, misfit = solve(problem, initial, x, *args)
    if misfit is not None:
        message = (
            f"{problem.caller}: the cell's Jacobian has entries outside the declared blocks of "
            f"{problem.block}, or a custom_vjp in it is not linear (as when it clips), so its "
            "gradients would be wrong. For the first, pass jacobian_structure='auto'; for the "
            "second, mode='sequential'."
        )
        states = _report.vouch(
            states, misfit, 100 * float(jnp.finfo(states.dtype).eps), message, ValueError
        )
    return _newton.vouch(problem.caller, states, sizes, problem.config, may_raise)
