"""The fused kernels as functions of projected inputs, with the cells' default nonlinearities."""

from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike

from ranvier._runtime import backends
from ranvier._runtime.errors import ShapeError
from ranvier.pararnn import _arguments, _derivatives, _engine, _newton, _passes, _tables
from ranvier.pararnn._engine import Array

_STATES = ("grad_y", "h", "full_state")


def _apply(caller: str, backend: str | None, **given: ArrayLike) -> Array:
    backends.check(backend)
    arrays = {name: jnp.asarray(array) for name, array in given.items()}
    result, dtype = _arguments.types_of(caller, *arrays.values())
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    u, is_lstm = arrays["Bxpb"], "C" in arrays
    if u.ndim != 4 or u.shape[2] != 3:
        raise ShapeError(f"{caller}: expected Bxpb of shape (B, T, 3, N), got {u.shape}.")
    batch, steps, _, n = u.shape
    single, double = (batch, steps, n), (batch, steps, 2, n)
    shapes: Any = {"A": [(3, n)], "C": [(2, n)], "h": [single], "full_state": [double]}
    shapes |= {"Bxpb": [u.shape], "grad_y": [single, double][: 1 + is_lstm]}
    for name, array in arrays.items():
        if array.shape not in shapes[name]:
            raise ShapeError(
                f"{caller}: with Bxpb of shape {u.shape}, expected {name} of shape "
                f"{' or '.join(map(str, shapes[name]))}; got {array.shape}."
            )
    names = ("sigmoid", "sigmoid", "tanh", "tanh")[: 3 + is_lstm]
    step = _passes.Step(tuple(_tables.FUNCTIONS[name] for name in names))
    run = _passes.Run(caller, step, _newton.settle(caller, None, dtype), backend)
    rows = [jnp.zeros((3, n), dtype), *(arrays[name] for name in "AC" if name in arrays)]
    weights = jnp.concatenate(rows)
    initial = _engine.for_each_sequence(jnp.zeros((step.parts, n), dtype), 2, u)
    if "grad_y" not in arrays:
        parts = _passes.fused(run, weights, initial, u[None])
    else:
        message = f"{caller} has no derivative. For higher ones, use a cell with mode='parallel'."
        weights, u, arrays = _derivatives.constant((weights, u, arrays), message)
        cotangents, states = (
            jnp.unstack(arrays[name], axis=2) if arrays[name].ndim == 4 else [arrays[name]]
            for name in _STATES
            if name in arrays
        )
        parts = _engine.bind(
            _passes.backward_p,
            *(_engine.for_each_sequence(weights, 2, u), initial, u[None]),
            *(*states, *cotangents),
            run=run,
            given=(len(cotangents) == 2, True)[-step.parts :],
            adjoints=True,
        )[3:]
    return (jnp.stack(parts, axis=2) if is_lstm else parts[0]).astype(result)


def fused_gru_diag_forward(A: ArrayLike, Bxpb: ArrayLike, *, backend: str | None = None) -> Array:
    """A GRU's states (B, T, N), from A (3, N) and the projected inputs with bias (B, T, 3, N)."""
    return _apply("fused_gru_diag_forward", backend, A=A, Bxpb=Bxpb)


def fused_gru_diag_backward(
    grad_y: ArrayLike, h: ArrayLike, A: ArrayLike, Bxpb: ArrayLike, *, backend: str | None = None
) -> Array:
    """l[t] = grad_y[t] + J[t + 1]' l[t + 1]: each state's cotangent, with later steps' shares."""
    return _apply("fused_gru_diag_backward", backend, grad_y=grad_y, h=h, A=A, Bxpb=Bxpb)


def fused_lstm_cifg_diag_forward(
    A: ArrayLike, Bxpb: ArrayLike, C: ArrayLike, *, backend: str | None = None
) -> Array:
    """An LSTM's c and h, (B, T, 2, N). C is (2, N); the rest is as for the GRU."""
    return _apply("fused_lstm_cifg_diag_forward", backend, A=A, Bxpb=Bxpb, C=C)


def fused_lstm_cifg_diag_backward(
    grad_y: ArrayLike,
    full_state: ArrayLike,
    A: ArrayLike,
    Bxpb: ArrayLike,
    C: ArrayLike,
    *,
    backend: str | None = None,
) -> Array:
    """As for the GRU, shaped like `full_state`. `grad_y` is the cotangent of h, or of c and h."""
    arrays = {"grad_y": grad_y, "full_state": full_state, "A": A, "Bxpb": Bxpb, "C": C}
    return _apply("fused_lstm_cifg_diag_backward", backend, **arrays)
