"""The built-in cells over time, in each mode.

The arrays are those of `Pass` in include/ranvier/pararnn/cells.h. `weights` is (B, rows, N), with
rows b, A and C; `initial` is (B, K, N); `inputs` is (heads, B, T, 3, N / heads); and each of the K
parts of the state is (B, T, N). In a pass that `projects`, `inputs` is x, (B, T, D), and is
followed by each sequence's matrices, (B, heads, D / heads, 3 N / heads).
"""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from ranvier._runtime import backends
from ranvier._runtime.primitive import vary_alike
from ranvier.pararnn import _derivatives, _engine, _newton, _report, _solver, _tables
from ranvier.pararnn._engine import Array
from ranvier.pararnn._newton import ApplicationMode

# The backward kernel holds three arrays of this many floats, and an L2 cache about 1 MiB.
_MOST_HEAD_WEIGHTS = 2**16


@dataclasses.dataclass(frozen=True)
class Step:
    """One step of a GRU, with three nonlinearities, or of an LSTM, with four."""

    gates: tuple[_tables.Function, ...]

    @property
    def parts(self) -> int:
        return len(self.gates) - 2

    def __call__(self, state: Array, u: Array, w: Array) -> Array:
        """An LSTM's state alternates c and h, which makes its Jacobian's blocks contiguous."""
        u = u + w[:3]
        if self.parts == 1:
            update, reset, fresh = self.gates
            z, r = update(w[3] * state + u[0]), reset(w[4] * state + u[1])
            return (1 - z) * state + z * fresh(w[5] * state * r + u[2])
        forget, output, fresh, shown = self.gates
        c, h = jnp.unstack(state.reshape(-1, 2), axis=1)
        f = forget(w[3] * h + w[6] * c + u[0])
        c = f * c + (1 - f) * fresh(w[5] * h + u[2])
        return jnp.stack([c, output(w[4] * h + w[7] * c + u[1]) * shown(c)], axis=1).ravel()


@dataclasses.dataclass(frozen=True)
class Run:
    """All that is static about a pass."""

    caller: str
    step: Step
    config: _newton.NewtonConfig
    backend: str | None = None
    projects: bool = False
    in_shards: bool = dataclasses.field(default_factory=_report.in_shards)

    @property
    def problem(self) -> _solver.Problem:
        step = self.step
        return _solver.Problem(self.caller, step, step.parts, self.config, backend=self.backend)

    @property
    def derivative_limit(self) -> str:
        return (
            f"{self.caller}: fused mode has only first derivatives in reverse mode (jax.grad, "
            "jax.vjp). For forward mode or higher orders, use a cell with mode='parallel'."
        )

    def fields(self, arrays: Any, given: Any = None, adjoints: bool = False) -> list[Any]:
        """For the engine's `describe_pass`. Only the backward pass has `given`."""
        heads, head_inputs = arrays[3].shape[1:3] if self.projects else (len(arrays[2]), 0)
        batch, steps, channels = _state_shape(arrays)
        width = channels // heads
        gates = sum(_tables.NATIVE_CODES[gate] << 8 * i for i, gate in enumerate(self.step.gates))
        config = self.config
        reals = np.array([config.omega_sor, config.tol or _newton.ACCEPTED]).view(np.int64)
        return [
            *(batch, steps, heads, width, self.step.parts == 2, given is not None, gates),
            *(config.max_its, config.tol is not None, config.on_failure != "accept", *reals),
            *(sum(is_given << k for k, is_given in enumerate(given or ())), adjoints, head_inputs),
        ]


def _state_shape(arrays: Any) -> tuple[int, ...]:
    weights, _, inputs, *_ = arrays
    return (*inputs.shape[inputs.ndim == 5 :][:2], weights.shape[2])


def _project(x: Array, matrices: Array) -> Array:
    """The `inputs`, in the order in which a batched product leaves its result."""
    heads, width, outputs = matrices.shape
    rows = x.reshape(x.shape[0] * x.shape[1], heads, width).swapaxes(0, 1)
    return (rows @ matrices).reshape(heads, *x.shape[:2], 3, outputs // 3)


def _project_each(x: Array, matrices: Array) -> Array:
    return jax.vmap(lambda x, matrices: _project(x[None], matrices)[:, 0], out_axes=1)(x, matrices)


def _interleave(parts: Sequence[Array]) -> Array:
    return jax.lax.collapse(jnp.stack(parts, axis=-1), -2)


def _separate(states: Array, parts: int) -> list[Array]:
    return list(
        jnp.unstack(states.reshape(*states.shape[:-1], states.shape[-1] // parts, parts), axis=-1)
    )


def _without_heads(inputs: Array) -> Array:
    return jax.lax.collapse(jnp.moveaxis(inputs, 0, 3), 3)


def _unfused(run: Run, mode: ApplicationMode, weights: Array, initial: Array, inputs: Array) -> Any:
    """The parts of the state. Here all sequences share `weights`, which lacks their axis."""
    arrays = vary_alike(
        [_interleave(jnp.unstack(initial, axis=1)), _without_heads(inputs), weights]
    )
    if mode == ApplicationMode.SEQUENTIAL:
        states = _sequential(run.step, *arrays)
    else:
        states = _solver.parallel(run.problem, *arrays, may_raise=not run.in_shards)
    return _separate(states, run.step.parts)


_sequential = jax.jit(_solver.sequential, static_argnums=0)


def _must_project(platform: str | None, run: Run) -> bool:
    """Whether the pass expects the CPU's kernel, which alone projects, and cannot have it."""
    return run.projects and not (platform == "cpu" and backends.runs_natively("cpu", run.backend))


def _forward_outputs(*arrays: Any, run: Run) -> list[Any]:
    return [jax.ShapeDtypeStruct(_state_shape(arrays), arrays[0].dtype)] * run.step.parts


def _forward(platform: str | None, *arrays: Array, run: Run) -> list[Array]:
    if _must_project(platform, run):
        run = dataclasses.replace(run, projects=False)
        arrays = (*arrays[:2], _project_each(*arrays[2:]))
    if not backends.runs_natively(platform, run.backend):

        def one(weights: Array, initial: Array, inputs: Array) -> list[Array]:
            parts = _unfused(run, ApplicationMode.PARALLEL, weights, initial[None], inputs[:, None])
            return [part[0] for part in parts]

        return jax.vmap(one, (0, 0, 1))(*arrays)
    assert platform is not None
    outs, fields = _forward_outputs(*arrays, run=run), run.fields(arrays)
    if platform == "cpu":
        return _engine.call(platform, "cell_pass", fields, arrays, outs)
    *parts, errors = _engine.call(platform, "cell_pass", fields, arrays, [*outs, arrays[1][:, 0]])
    sizes = errors.max(1)
    return [_newton.vouch(run.caller, p, sizes, run.config, not run.in_shards) for p in parts]


def _backward_outputs(*arrays: Any, run: Run, given: tuple[bool, ...], adjoints: bool) -> list[Any]:
    return list(arrays[: 3 + run.projects + adjoints * run.step.parts])


def _backward(platform: str | None, *arrays: Array, **params: Any) -> list[Array]:
    """Takes the forward pass's arrays, its states, and those of their cotangents that are `given`.

    Returns the cotangents of its arrays, and if `adjoints`, the states' whole cotangents.
    """
    run, given, adjoints = params["run"], params["given"], params["adjoints"]
    if _must_project(platform, run):
        inputs, pull = jax.vjp(_project_each, *arrays[2:4])
        params["run"] = dataclasses.replace(run, projects=False)
        grads = _backward(platform, *arrays[:2], inputs, *arrays[4:], **params)
        return [*grads[:2], *pull(grads[2]), *grads[3:]]
    if backends.runs_natively(platform, run.backend):
        assert platform is not None
        fields = run.fields(arrays, given, adjoints)
        outs = _backward_outputs(*arrays, **params)
        aliases = None if run.projects else {2: 2}  # Nothing reads projected inputs again.
        return _engine.call(platform, "cell_pass", fields, arrays, outs, aliases)
    states, rest = _interleave(arrays[3 : 3 + len(given)]), iter(arrays[3 + len(given) :])
    cotangent = _interleave([next(rest) if there else jnp.zeros_like(arrays[3]) for there in given])

    def for_each(function: Any, weights: Array, initial: Array, inputs: Array) -> Any:
        before = _solver.delayed(states, _interleave(jnp.unstack(initial, axis=1)))
        return jax.vmap(function)(before[:, None], _without_heads(inputs)[:, None], weights)

    jac = for_each(run.problem.linearise, *arrays[:3])[1][:, 0]
    whole = run.problem.scan(jac, cotangent, adjoint=True)
    one_step = functools.partial(for_each, functools.partial(_solver.everywhere, run.step))
    pulled = jax.vjp(one_step, *arrays[:3])[1](whole[:, None])
    return [*pulled, *_separate(whole, len(given)) * adjoints]


forward_p = _engine.primitive("ranvier_cell_forward", _forward_outputs, _forward)
backward_p = _engine.primitive("ranvier_cell_backward", _backward_outputs, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fused(run: Run, *arrays: Array) -> list[Array]:
    return _engine.bind(forward_p, *arrays, run=run)


def _fused_forward(run: Run, *primals: Any) -> Any:
    arrays = custom_vjp_primal_tree_values(primals)
    parts = _engine.bind(forward_p, *arrays, run=run)
    return parts, (*arrays, *parts)


def _fused_backward(run: Run, saved: Any, cotangents: Sequence[Any]) -> Any:
    given = tuple(not isinstance(part, SymbolicZero) for part in cotangents)
    present = [part for part in cotangents if not isinstance(part, SymbolicZero)]
    present = _derivatives.constant(present, run.derivative_limit)
    return tuple(_engine.bind(backward_p, *saved, *present, run=run, given=given, adjoints=False))


_fused.defvjp(_fused_forward, _fused_backward, symbolic_zeros=True)


def fused(run: Run, weights: Array, initial: Array, inputs: Array, *matrices: Array) -> list[Array]:
    """As `_unfused`, in one kernel each way."""
    if not all(gate in _tables.NATIVE_CODES for gate in run.step.gates):
        raise ValueError(
            f"{run.caller}: fused mode has only the built-in nonlinearities. Use mode='parallel'."
        )
    weights, *each = (_engine.for_each_sequence(a, a.ndim, initial) for a in (weights, *matrices))
    arrays = vary_alike([weights, initial, inputs, *each])
    return _fused(run, *_derivatives.first_in_reverse(arrays, run.derivative_limit))


def _kernel_should_project(x: Array, matrices: Array) -> bool:
    """Whether the CPU's kernel beats XLA's matrix product, by keeping its result in the cache."""
    heads, width, outputs = matrices.shape
    return (
        jax.default_backend() == "cpu"
        and x.dtype == np.float32
        and width * outputs <= _MOST_HEAD_WEIGHTS
        and x.shape[1] >= width  # Each sequence has its own copy of the matrices.
        and len(x) * heads >= len(os.sched_getaffinity(0))  # A thread takes a whole head.
    )


def _apply_fused(run: Run, weights: Array, initial: Array, x: Array, matrices: Array) -> Any:
    if _kernel_should_project(x, matrices):
        return fused(dataclasses.replace(run, projects=True), weights, initial, x, matrices)
    return fused(run, weights, initial, _project(x, matrices))


def apply(run: Run, mode: ApplicationMode, weights: Array, initial: Array, *rest: Array) -> Any:
    """The parts of the state; `rest` is x and the projection's matrices."""
    if mode == ApplicationMode.FUSED:
        return _apply_fused(run, weights, initial, *rest)
    return _unfused(run, mode, weights, initial, _project(*rest))
