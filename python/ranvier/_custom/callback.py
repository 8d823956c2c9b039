"""Kernels that only their own package's Python code can launch."""

from collections.abc import Callable, Sequence
from typing import Any

from ranvier._custom.primitive import Avals
from ranvier._errors import KernelExecutionError


def call_back(
    name: str,
    launch: Callable[[Any, list[Any]], None],
    ins: Sequence[Any],
    outs: Avals,
    aliases: dict[int, int],
) -> Sequence[Any]:
    """Traces a call of `launch(context, buffers)` on XLA's own memory: inputs, then outputs.

    On a GPU, `context.stream` is the stream on which `launch` must enqueue its work.
    """
    from jax.experimental.buffer_callback import buffer_callback

    def callback(context: Any, results: Sequence[Any], *arguments: Any) -> None:
        try:
            launch(context, [*arguments, *results])
        except Exception as error:
            raise KernelExecutionError(f"{name} raised {type(error).__name__}: {error}") from error

    return buffer_callback(callback, list(outs), input_output_aliases=aliases)(*ins)


def device_index(buffer: Any) -> int:
    """The CUDA device that holds one of XLA's buffers."""
    return buffer.__dlpack_device__()[1]


def cuda_interface(buffer: Any) -> dict[str, Any]:
    """The buffer's CUDA array interface, less any stream: work on XLA's needs no waiting."""
    return {**buffer.__cuda_array_interface__, "stream": None}
