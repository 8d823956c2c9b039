"""A long loop as a `lax.scan` over chunks of its steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# Takes a carry, the sliced arrays, what was noted for the chunk, and its steps. Gives the next
# carry, the stacked outputs, and what to note.
RunChunk = Callable[[Any, Any, Any, int], tuple[Any, Any, Any]]


def even_length(steps: int, best: int) -> int:
    """A length of chunks near `best`, which leaves no steps over if that can be had."""
    best = max(min(best, steps), 1)
    return next((n for n in range(best, best // 2, -1) if steps % n == 0), best)


def over_chunks(
    run: RunChunk, carry: Any, xs: Any, notes: Any, steps: int, size: int, reverse: bool
) -> tuple[Any, Any, Any]:
    """`notes` and the last result are pairs: for the whole chunks, and for the steps left over."""
    count, rest = divmod(steps, size)

    def whole(carry: Any) -> Any:
        def chunk(carry: Any, given: Any) -> Any:
            carry, *outputs = run(carry, given[0], given[1], size)
            return carry, outputs

        cut = jax.tree.map(lambda x: x[: count * size].reshape(count, size, *x.shape[1:]), xs)
        carry, (ys, noted) = jax.lax.scan(chunk, carry, (cut, notes[0]), count, reverse)
        return carry, jax.tree.map(lambda y: jax.lax.collapse(y, 0, 2), ys), noted

    def left_over(carry: Any) -> Any:
        return run(carry, jax.tree.map(lambda x: x[count * size :], xs), notes[1], rest)

    parts = [whole, left_over][: 1 + bool(rest)]
    ys: list[Any] = [None] * len(parts)
    noted = [None, None]
    for k in sorted(range(len(parts)), reverse=reverse):
        carry, ys[k], noted[k] = parts[k](carry)
    return carry, jax.tree.map(lambda *each: jnp.concatenate(each), *ys), noted
