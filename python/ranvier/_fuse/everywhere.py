"""Fuses the loops of code that knows nothing of Ranvier: in a function, or in a whole script.

JAX would differentiate a `scan` before any transformation around the function could see it. So a
`scan` is exchanged for a fused loop at the moment when it is bound.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import jax

from ranvier._fuse import automatic, costs, loop, sources
from ranvier._fuse.replay import nested_equations

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")

# The loops of these are steps of a model, whatever is in them.
_SIMULATORS = ("brainstate.transform.", "brainpy.")
# Libraries have shorter loops for their own ends, which are not worth a word.
_NOTABLE_STEPS = 100

_fuses_scripts = False


def _caller_of_scan(frame: FrameType | None) -> FrameType | None:
    """None if the `scan` is bound again by a transformation, or is one of Ranvier's."""
    is_new = False
    while frame is not None and frame.f_code.co_filename.startswith(sources.JAX):
        is_new |= frame.f_code.co_name == "scan"
        frame = frame.f_back
    is_ours = frame is None or frame.f_code.co_filename.startswith(sources.RANVIER)
    return frame if is_new and not is_ours else None


@functools.lru_cache(maxsize=64)
def _survey(body: Any) -> tuple[bool, bool, list[int]]:
    """Whether it has a product, and a fused gradient; and the sizes of the arrays that it makes."""
    equations = list(nested_equations(body))
    loops = (x.params["loop"] for x in equations if x.primitive is loop.loop_p)
    return (
        any(x.primitive.name in ("ranvier_product", "ranvier_visit") for x in equations),
        any(own.is_derivative for own in loops),
        [getattr(y.aval, "size", 0) for x in equations for y in x.outvars],
    )


@functools.lru_cache(maxsize=64)
def _trace_fused(bind: Callable[..., Any], params: Any, avals: Any, line: str) -> Any:
    """Nothing that fails here may fail a script."""
    scan, mode = functools.partial(bind, **dict(params)), loop.Mode(True, unasked_at=line)
    try:
        return loop.trace(lambda *args: loop.call_fused(scan, args, mode), *avals)[0]
    except Exception as error:
        automatic.say_left(line, repr(error).partition("\\n")[0])
        return None


def _replacement(bind: Callable[..., Any], args: Any, params: dict[str, Any]) -> Any:
    """The jaxpr to evaluate in the place of a script's `scan`, or None."""
    caller = _caller_of_scan(sys._getframe(2))
    if caller is None or not sources.is_users(params["jaxpr"]):
        return None
    has_product, has_gradient, sizes = _survey(params["jaxpr"])
    is_of_a_simulator = caller.f_globals.get("__name__", "").startswith(_SIMULATORS)
    # A loop over batches gains nothing beyond what the loops in it do.
    if has_gradient or not (has_product or is_of_a_simulator):
        return None
    line = sources.users_line(caller)
    if params["length"] < costs.LEAST_STEPS or max(sizes, default=0) < costs.LEAST_ELEMENTS:
        if has_product or params["length"] >= _NOTABLE_STEPS:
            automatic.leave(line, "too small to gain")
        return None
    if not automatic.is_worth_weighing(line, params["length"], sum(sizes)):
        return None
    return _trace_fused(bind, tuple(params.items()), tuple(map(jax.typeof, args)), line)


@functools.cache
def _watch_scans() -> None:
    scan_p = jax.lax.scan_p
    bind = scan_p.bind

    def bind_or_fuse(*args: Any, **params: Any) -> Any:
        if loop.fuses_scans.value and sources.is_users(params["jaxpr"]):
            return loop.call_fused(functools.partial(bind, **params), args, loop.Mode(True))
        if _fuses_scripts and (fused := _replacement(bind, args, params)) is not None:
            return jax.core.eval_jaxpr(fused.jaxpr, fused.consts, *args)
        return bind(*args, **params)

    scan_p.bind = bind_or_fuse  # type: ignore[method-assign]


def fuse_scripts(is_on: bool) -> None:
    """Whether loops that are traced from now on are fused where that pays."""
    global _fuses_scripts
    _fuses_scripts = is_on
    if is_on:
        _watch_scans()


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
