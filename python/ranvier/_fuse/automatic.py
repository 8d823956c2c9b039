"""Which loops of an unchanged script are fused, and when.

A script must not take over 1.2 times as long for it, even with nothing in the cache. So a loop is
built at once only if its first call repays that, or if the script's start has left room. Any other
runs as `lax.scan` until its calls add up to several builds. No clock and no cache is asked, so a
script gives the same numbers in every run.
"""

import atexit
import collections
import functools
import math
import sys
from typing import Any

from ranvier._fuse import costs
from ranvier._fuse.program import Program

# The share of its time that a script may lose.
_LOSS = 0.2
# The least seconds that a script takes to import JAX, and to import brainstate and trace a model.
_START, _START_WITH_BRAINSTATE = 0.7, 3.0
# A shorter loop leaves that room to others.
_LEAST_SECONDS = 0.03
# To weigh a loop takes about that long too. So many short ones are weighed on one line.
_MOST_WEIGHED = 8

_lost_seconds = 0.0
_unfused_seconds: dict[bytes, float] = collections.defaultdict(float)
_left: dict[str, str] = {}
_waiting: dict[str, list[Program]] = {}


@functools.cache
def say_left(line: str, reason: str) -> None:
    """Not a warning, which a script may have made an error."""
    print(f"Ranvier left the loop at {line} unfused: {reason}", file=sys.stderr)


def leave(line: str, reason: str) -> None:
    """For a loop that loses little by it. All of those share one line, when the script ends."""
    _left[line] = reason


@atexit.register
def _report() -> None:
    for line, programs in _waiting.items():
        if not any(program.is_built() for program in programs):
            _left[line] = "too short to repay its build"
    if _left:
        loops = "; ".join(f"{line} ({reason})" for line, reason in _left.items())
        print(f"Ranvier left these loops unfused: {loops}.", file=sys.stderr)


def is_worth_weighing(line: str, steps: int, elements: int) -> bool:
    """Not if a sweep traces short loops there, one after another. `elements` is of one step."""
    waiting = _waiting.get(line, ())
    is_long = _LOSS * steps * costs.rough_step(elements) >= _LEAST_SECONDS
    return is_long or len(waiting) < _MOST_WEIGHED or any(x.is_built() for x in waiting)


def build_now(loop: Any, counts_as_call: bool = False) -> bool:
    """`counts_as_call` is for a loop whose calls the engine will not see."""
    global _lost_seconds
    own, steps = costs.of(loop.program), loop.mode_of_chunks.steps
    key, run = loop.program.words.tobytes(), steps * own.unfused_step
    loss = own.fused_build + steps * own.fused_step - (own.unfused_build + run)
    _unfused_seconds[key] += run * counts_as_call
    if loop.program.is_built() or loss <= 0 or _LOSS * _unfused_seconds[key] >= own.fused_build:
        return True
    # Tracing a step takes about as long as XLA's build of it.
    loss -= _LOSS * (2 * own.unfused_build + run)
    room = _LOSS * (_START_WITH_BRAINSTATE if "brainstate" in sys.modules else _START)
    if run >= _LEAST_SECONDS and _lost_seconds + loss <= room:
        _lost_seconds += loss
        _unfused_seconds[key] = math.inf
        return True
    _waiting.setdefault(loop.mode.unasked_at, []).append(Program(loop.program.words, ()))
    return False


def may_gain(loop: Any) -> bool:
    own = costs.of(loop.program)
    if own.fused_step > own.unfused_step:
        leave(loop.mode.unasked_at, "XLA is as fast at its operations")
    return own.fused_step <= own.unfused_step


def repayment(loop: Any) -> tuple[int, int]:
    """In nanoseconds: what one call takes unfused, and after how much of that the loop is built."""
    own = costs.of(loop.program)
    return int(1e9 * loop.length * own.unfused_step), int(1e9 * own.fused_build / _LOSS)
