"""The operations as plain JAX, for devices that the engine has no kernels for."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ranvier.layout._problem import Op, Problem


def run(problem: Problem, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    if not problem.backward:
        return [_forward(problem, *arrays)]
    (dy,) = arrays
    dtype = jnp.promote_types(dy.dtype, np.float32) if problem.adds else dy.dtype
    inputs = [jnp.zeros_like(dy, dtype, shape) for shape in problem.result_shapes([dy.shape])]
    forward = dataclasses.replace(problem, backward=False)
    _, pull = jax.vjp(lambda *xs: _forward(forward, *xs), *inputs)
    return [dx.astype(dy.dtype) for dx in pull(dy.astype(dtype))]


def _forward(problem: Problem, x: jax.Array, *others: jax.Array) -> jax.Array:
    first = problem.first
    match problem.op:
        case Op.CONCAT:
            return jnp.concatenate([x, *others], problem.number)
        case Op.FLIP:
            return jnp.flip(x, [axis for axis, flag in enumerate(first) if flag])
        case Op.PAD:
            widths = list(zip(first, problem.second, strict=True))
            if not problem.value:
                return jnp.pad(x, widths, problem.mode)
            return jnp.pad(x, widths, constant_values=np.frombuffer(problem.value, x.dtype)[0])
        case Op.PERMUTE:
            return jnp.transpose(x, first)
        case Op.REPEAT:
            return jnp.tile(x, first)
        case Op.ROLL:
            return jnp.roll(x, first, tuple(range(x.ndim))) if any(first) else x
        case Op.TRIL:
            return jnp.tril(x, problem.number)
        case Op.TRIU:
            return jnp.triu(x, problem.number)
        case Op.WRITE_SLICE:
            return jax.lax.dynamic_update_slice(x, others[0], first)
