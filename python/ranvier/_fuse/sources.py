"""Whose code an equation comes from, and how a message points at it."""

import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

import jax

from ranvier._runtime.jax_private import frames_of

JAX = os.path.dirname(jax.__file__) + os.sep
RANVIER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALLED = (
    *(sysconfig.get_path(x) + os.sep for x in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def is_users(body: Any) -> bool:
    """JAX and Ranvier have small loops of their own, as in `searchsorted`."""
    file = getattr(body, "jaxpr", body).debug_info.func_filename
    return not (file or "").startswith((JAX, RANVIER))


def _callee(frame: Any) -> str | None:
    """The dotted name that is being called, as the source spells it."""
    line = linecache.getline(frame.file_name, frame.start_line).encode()
    end = frame.end_column if frame.end_line == frame.start_line else None
    found = re.match(r"([\w.]+)\(", line[frame.start_column : end].decode(errors="replace"))
    return found[1] if found else None


def _users_frame(sources: Sequence[Any]) -> Any:
    """The innermost of the user's own, or else of a library. The last source is the innermost."""
    frames = [x for source in reversed(sources) for x in frames_of(source)]
    frames = [x for x in frames if not x.file_name.startswith((JAX, RANVIER))]
    return next((x for x in frames if not x.file_name.startswith(_INSTALLED)), [*frames, None][0])


def users_line(frame: FrameType) -> str:
    """Of the innermost of that frame and its callers that is the user's, or else of that frame."""
    stack = list(traceback.walk_stack(frame))
    own = (x for x in stack if not x[0].f_code.co_filename.startswith((RANVIER, *_INSTALLED)))
    found, line = next(own, stack[0])
    return f"{found.f_code.co_filename}:{line}"


def blame(equations: Sequence[Any], cause: str = "") -> str:
    """Names the last of nested equations by the user's call and line."""
    what = f"`{equations[-1].primitive.name}` {cause}".strip()
    # Within a jitted function of JAX, the frames are those of its first caller.
    are_jax = [x.primitive.name == "jit" and not is_users(x.params["jaxpr"]) for x in equations]
    outer = equations[: [*are_jax, True].index(True) + 1]
    if (frame := _users_frame([x.source_info for x in outer])) is None:
        return what
    call = f"`{callee}`, which needs " if (callee := _callee(frame)) else ""
    return f"{call}{what}, at {frame.file_name}:{frame.start_line}"
