"""Shape and layout operations with NumPy's meaning, on the engine's plans.

They work under `jit`, `vmap` and `shard_map`, and have derivatives of any order. XLA cannot fuse
them with the operations around them, so `jax.numpy` is often the better choice; see docs/layout.md.
"""

from ranvier._runtime.public import publish as _publish
from ranvier.layout._errors import InvalidProblem, Unsupported
from ranvier.layout._functions import (
    concat,
    fill,
    flip,
    pad,
    permute,
    repeat,
    roll,
    tril,
    triu,
    write_slice,
)

__all__ = [
    "InvalidProblem",
    "Unsupported",
    "concat",
    "fill",
    "flip",
    "pad",
    "permute",
    "repeat",
    "roll",
    "tril",
    "triu",
    "write_slice",
]
_publish(globals())
