"""`fuse`, which fuses the loops of code that knows nothing of Ranvier.

JAX would differentiate a `scan` before any transformation around the function could see it. So a
`scan` is exchanged for a fused loop at the moment when it is bound.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from ranvier._fuse import loop
from ranvier._fuse.translate import LIBRARIES

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def _is_users(body: Any) -> bool:
    """JAX and Ranvier have small loops of their own, as in `searchsorted`."""
    file = getattr(body, "jaxpr", body).debug_info.func_filename
    return not (file or "").startswith(LIBRARIES)


@functools.cache
def _watch_scans() -> None:
    scan_p = jax.lax.scan_p
    bind = scan_p.bind

    def bind_or_fuse(*args: Any, **params: Any) -> Any:
        if not loop.fuses_scans.value or not _is_users(params["jaxpr"]):
            return bind(*args, **params)
        return loop.call_fused(functools.partial(bind, **params), args, fallback=True)

    scan_p.bind = bind_or_fuse  # type: ignore[method-assign]


def fuse(function: Callable[_Params, _Result]) -> Callable[_Params, _Result]:
    """`function`, with each `lax.scan` and fixed-length `fori_loop` in it run as a `fused_scan`.

    This serves a model whose loop is in a library, such as Flax or Equinox. It goes inside or
    outside `jit`, `grad` and `vmap`, and passes any arguments on as they are. A loop that cannot be
    fused runs as it is, and says why once, with a PerformanceWarning.
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}: write fuse(f)(x).")
    _watch_scans()

    @functools.wraps(function, updated=())
    def fused(*args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        with loop.fuses_scans(True):
            return function(*args, **kwargs)

    return fused
