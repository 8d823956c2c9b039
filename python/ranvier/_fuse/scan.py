"""`fused_scan` and `explain`."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ranvier._fuse import loop

Step = Callable[[Any, Any], tuple[Any, Any]]


def fused_scan(
    step: Step,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    fallback: bool = False,
) -> tuple[Any, Any]:
    """`jax.lax.scan`, with all steps compiled into one native call, or one CUDA kernel.

    Derivatives are those of `lax.scan` of the same step, and are fused too.

    Args:
        step, init, xs, length, reverse: as for `lax.scan`.
        unroll: is passed to `lax.scan` where that runs.
        fallback: where the loop cannot be fused, run `lax.scan` and say so once, with a
            PerformanceWarning.

    Returns:
        The last carry and the stacked outputs.

    Raises:
        UnsupportedOperationError: the step has an operation that cannot be fused, or the device is
            neither a CPU nor an NVIDIA GPU with NVRTC.
        HostCompilerNotFoundError: there is no C++ compiler, which the CPU needs.
    """
    scan = functools.partial(jax.lax.scan, step, length=length, reverse=reverse, unroll=unroll)
    return loop.call_fused(scan, (init, xs), loop.Mode(bool(fallback)))


def explain(step: Step, init: Any, xs: Any = None, length: int | None = None) -> str:
    """The passes, barriers and memory with which `fused_scan` would run `step`, as text to print.

    The CPU's plan comes first, then that for an H100. Nothing is compiled or run, so arrays may be
    `jax.ShapeDtypeStruct`s and `length` may be left out. The wording may change between releases.
    """
    if length is None and not jax.tree.leaves(xs):
        length = 2
    closed, _ = loop.trace(functools.partial(jax.lax.scan, step, length=length), init, xs)
    own = loop.Loop.of(loop.scans_of(closed.jaxpr)[0], loop.Mode(may_fall_back=False))
    return loop.without_callbacks(own).program.describe()
