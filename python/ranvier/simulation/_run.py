"""Long runs, in chunks."""

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._fuse.scan import Step, fused_scan
from ranvier._runtime.arguments import is_traced, loop_length, whole
from ranvier._runtime.memory import bytes_of, host_memory
from ranvier._runtime.progress import bar
from ranvier.simulation._closure import open_step
from ranvier.simulation._queue import Queue

# A chunk visits about this many elements of state, which takes some tenths of a second.
_CHUNK_ELEMENTS = 2 * 10**9
_CHUNK_STEPS = 100, 10_000
_CHUNK_BYTES = 2**28


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `run`. Pass `state` to another `run` to go on.

    Attributes:
        state, outputs: what `run` would have returned after `steps` steps.
    """

    def __init__(self, state: Any, outputs: Any, steps: int) -> None:
        super().__init__(state, outputs, steps)
        self.state, self.outputs, self.steps = state, outputs, steps

    def __str__(self) -> str:
        return f"after {self.steps:,} steps. This exception's .state and .outputs hold the result."


def _default_chunk(length: int, state: Any, bytes_per_step: int) -> int:
    elements = sum(x.size for x in jax.tree.leaves(state))
    most = min(max(_CHUNK_ELEMENTS // max(elements, 1), _CHUNK_STEPS[0]), _CHUNK_STEPS[1])
    most = max(1, min(most, length, _CHUNK_BYTES // max(bytes_per_step, 1)))
    return next((n for n in range(most, most // 4, -1) if length % n == 0), most)


def _allocate(length: int, shapes: Any) -> Any:
    needed = length * bytes_of(shapes)
    if needed > (memory := host_memory()):
        raise MemoryError(
            f"run: the outputs of {length:,} steps need {needed / 1e9:,.1f} GB, and this machine "
            f"has {memory / 1e9:,.1f} GB. Record fewer neurons, or save several shorter runs."
        )
    return jax.tree.map(lambda y: np.empty((length, *y.shape), y.dtype), shapes)


def _is_weak(x: Any) -> bool:
    return getattr(x, "weak_type", False)


def _promoted(state: Any, after: Any) -> Any:
    """Python numbers take the type that a step gives them, as in `lax.scan`. None if all have."""
    leaves, tree = jax.tree.leaves(state), cast(Any, jax.tree.structure(state))
    if tree != jax.tree.structure(after):
        return None  # The loop will say what is wrong.
    promoted = [
        jnp.asarray(x, jnp.result_type(x, y)) if _is_weak(x) and x.dtype != y.dtype else x
        for x, y in zip(leaves, jax.tree.leaves(after), strict=True)
    ]
    return None if all(map(operator.is_, leaves, promoted)) else tree.unflatten(promoted)


def _strong(state: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype) if _is_weak(x) else x, state)


def _settled(state: Any, others: Any) -> Any:
    """With the types and the device that a chunk gives it, so that one program serves all."""
    committed = (x for x in jax.tree.leaves((state, others)) if getattr(x, "committed", False))
    devices = {device for x in committed for device in x.devices()}
    return jax.device_put(_strong(state), devices.pop()) if len(devices) == 1 else _strong(state)


def _overflows(state: Any) -> dict[str, Queue]:
    """By their paths, the queues that have met a bad traced delay and could not raise."""
    nodes = jax.tree.leaves_with_path(state, lambda x: isinstance(x, Queue))
    return {
        jax.tree_util.keystr(path): queue
        for path, queue in nodes
        if isinstance(queue, Queue) and jnp.any(queue.overflowed)
    }


def _refuse_overflow(state: Any, earlier: Collection[str], done: int) -> None:
    for path, queue in _overflows(state).items():
        if path not in earlier:
            raise ValueError(
                f"run: after step {done}, the queue state{path} was given a delay that does not "
                f"fit; {queue._rule()}"
            )


def run(
    step: Step,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    chunk: int | None = None,
    fuse: bool = True,
    fallback: bool = False,
    progress: bool | None = None,
    watch: Callable[[int, Any], Any] | None = None,
) -> tuple[Any, Any]:
    """`fused_scan` in chunks, with a progress bar and Ctrl-C. The chunks change no result.

    It is a Python loop: use `vmap` inside `step`, and no transformation around it.

    Args:
        step, init, xs, length, fallback: as for `fused_scan`. Arrays that `step` closes over are
            not copied.
        chunk: steps a call. By default it follows the state's size, and divides `length` if it can.
        fuse: False runs `lax.scan`.
        progress: whether to show a bar; by default, on a terminal or in a notebook.
        watch: called with the steps done and the state: once all is compiled, and after each chunk.

    Returns:
        The last state, and the stacked outputs as NumPy arrays.

    Raises:
        Interrupted: on Ctrl-C. It holds the state and the outputs so far.
    """
    length = loop_length("run", jax.tree.leaves(xs), length, 2**63 - 1)
    state = jax.tree.map(jnp.asarray, init)
    x = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[1:], jnp.result_type(x), weak_type=_is_weak(x)), xs
    )
    opened, arrays, shapes = open_step(step, state, x)
    if not isinstance(shapes, tuple | list) or len(shapes) != 2:
        raise TypeError(f"run: step returns {shapes}; expected a pair of the state and an output.")
    if (promoted := _promoted(state, shapes[0])) is not None:
        state = promoted
        opened, arrays, shapes = open_step(step, state, x)
    if is_traced(*jax.tree.leaves((state, xs, arrays))):
        raise ValueError("run: an array is traced. Inside jit, vmap or grad, use fused_scan.")
    outputs = _allocate(length, shapes[1])
    if chunk is None:
        chunk = _default_chunk(length, state, bytes_of((x, shapes[1])))
    chunk = whole("run", "chunk", chunk, 1, 2**31 - 1)
    scan: Any = functools.partial(fused_scan, fallback=fallback) if fuse else jax.lax.scan

    @functools.partial(jax.jit, static_argnums=3)
    def advance(arrays: Any, state: Any, xs: Any, steps: int) -> Any:
        state, ys = scan(functools.partial(opened, arrays), state, xs, steps)
        return _strong(state), ys

    def rows(tree: Any, first: int, count: int) -> Any:
        return jax.tree.map(lambda array: array[first : first + count], tree)

    # One assignment moves both on, so they agree wherever Ctrl-C strikes.
    reached = 0, _settled(state, (xs, arrays))
    del init, state  # So that a large first state can be freed.
    earlier_overflows = set(_overflows(reached[1]))
    try:
        for steps in {min(chunk, length), length % chunk} - {0}:
            advance.lower(arrays, reached[1], rows(xs, 0, steps), steps).compile()
        with bar(length, progress, unit="step") as reach:
            while True:
                if watch is not None:
                    watch(*reached)
                done, state = reached
                if (steps := min(chunk, length - done)) == 0:
                    break
                state, ys = jax.block_until_ready(
                    advance(arrays, state, rows(xs, done, steps), steps)
                )
                _refuse_overflow(state, earlier_overflows, done)
                jax.tree.map(np.copyto, rows(outputs, done, steps), ys)
                reached = done + steps, state
                reach(done + steps)
    except KeyboardInterrupt:
        raise Interrupted(reached[1], rows(outputs, 0, reached[0]), reached[0]) from None
    return state, outputs
