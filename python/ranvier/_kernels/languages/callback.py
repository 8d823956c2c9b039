"""Kernels that only their own package's Python code can launch."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ranvier._kernels.languages.copies import with_copies
from ranvier._runtime.errors import KernelExecutionError
from ranvier._runtime.primitive import Avals


def call_back(
    name: str,
    launch: Callable[[Any, list[Any]], None],
    ins: Sequence[Any],
    outs: Avals,
    aliases: dict[int, int],
    unproven: Collection[int],
) -> Sequence[Any]:
    """Traces a call of `launch(context, buffers)` on XLA's own memory: inputs, then outputs.

    It gets copies of the `unproven` inputs. On a GPU, `launch` must enqueue its work on
    `context.stream`.
    """
    from jax.experimental.buffer_callback import buffer_callback

    def callback(context: Any, results: Sequence[Any], *arguments: Any) -> None:
        try:
            launch(context, [*arguments, *results[: len(outs)]])
        except Exception as error:
            raise KernelExecutionError(f"{name} raised {type(error).__name__}: {error}") from error

    results, aliases = with_copies(ins, outs, aliases, unproven)
    return buffer_callback(callback, list(results), input_output_aliases=aliases)(*ins)[: len(outs)]


def device_index(buffer: Any) -> int:
    """The CUDA device that holds one of XLA's buffers."""
    return buffer.__dlpack_device__()[1]


def cuda_interface(buffer: Any) -> dict[str, Any]:
    """The buffer's CUDA array interface, less any stream: work on XLA's needs no waiting."""
    return {**buffer.__cuda_array_interface__, "stream": None}
