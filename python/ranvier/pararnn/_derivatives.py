"""Refuses the derivatives that a hand-written backward pass does not give.

Left to itself, JAX would differentiate Newton's iterations, or take a missing gradient for zero.
Here the arrays pass through an identity whose derivative is an error.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.interpreters import ad, batching, mlir

from ranvier._runtime.errors import UnsupportedOperationError
from ranvier._runtime.jax_private import Primitive

# The identity on some arrays. It can be differentiated once if `once`, and otherwise not at all.
_guard_p = Primitive("ranvier_derivative_guard")
_guard_p.multiple_results = True
# The identity on a tangent. It can be transposed, but not run.
_tangent_p = Primitive("ranvier_reverse_only")


def _refuse(*_: Any, message: str) -> NoReturn:
    raise UnsupportedOperationError(message)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, message: str, once: bool) -> Any:
    if not once:
        _refuse(message=message)
    return _guard_p.bind(*primals, message=message, once=False), [
        t if isinstance(t, ad.Zero) else _tangent_p.bind(t, message=message) for t in tangents
    ]


_guard_p.def_impl(lambda *arrays, **_: arrays)
_guard_p.def_abstract_eval(lambda *avals, **_: avals)
mlir.register_lowering(_guard_p, lambda context, *values, **_: values)
ad.primitive_jvps[_guard_p] = _jvp
batching.primitive_batchers[_guard_p] = lambda args, axes, **p: (_guard_p.bind(*args, **p), axes)

_tangent_p.def_impl(_refuse)
_tangent_p.def_abstract_eval(lambda aval, **_: aval)
mlir.register_lowering(_tangent_p, _refuse)
ad.deflinear2(_tangent_p, lambda cotangent, *_, **__: [cotangent])
batching.primitive_batchers[_tangent_p] = _refuse


def _guard(tree: Any, message: str, once: bool) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    if not any(isinstance(leaves[i], jax.core.Tracer) for i in places):
        return tree
    guarded = _guard_p.bind(*(leaves[i] for i in places), message=message, once=once)
    for place, array in zip(places, guarded, strict=True):
        leaves[place] = array
    return jax.tree.unflatten(structure, leaves)


def constant(tree: Any, message: str) -> Any:
    """`tree`, by whose arrays any derivative fails with the message."""
    return _guard(tree, message, once=False)


def first_in_reverse(tree: Any, message: str) -> Any:
    """`tree`, by whose arrays forward-mode and second derivatives fail with the message."""
    return _guard(tree, message, once=True)
