"""A CuPy kernel as a JAX operation."""

import contextlib
import dataclasses
import sys
import types
from collections.abc import Collection, Sequence
from typing import Any

from ranvier._kernels.languages.callback import call_back, cuda_interface, device_index
from ranvier._kernels.languages.cuda_source import inspect_kernel
from ranvier._kernels.languages.launch import Launch
from ranvier._runtime.errors import KernelError
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import Avals


def is_cupy_kernel(kernel: Any) -> bool:
    """Whether it came from `RawKernel`, `RawModule.get_function` or `cupyx.jit.rawkernel`."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and (
        isinstance(kernel, cupy.RawKernel) or type(kernel).__name__ == "_JitRawKernel"
    )


def _stream(cupy: Any, address: int) -> Any:
    if not hasattr(cupy.cuda.Stream, "from_external"):  # Before CuPy 14.
        return cupy.cuda.ExternalStream(address)
    source = type("XlaStream", (), {"__cuda_stream__": lambda _: (0, address)})()
    return cupy.cuda.Stream.from_external(source)


@dataclasses.dataclass(frozen=True)
class CupyKernel:
    kernel: Any
    launch: Launch
    platform = "gpu"

    @property
    def name(self) -> str:
        name = getattr(self.kernel, "name", None) or getattr(self.kernel, "__name__", "")
        return f"CuPy kernel {name!r}"

    def _run(self, context: Any, buffers: list[Any]) -> None:
        if self.launch.is_empty:
            return
        cupy = require("cupy")
        with cupy.cuda.Device(device_index(buffers[-1])), _stream(cupy, context.stream):
            arrays = tuple(
                cupy.asarray(types.SimpleNamespace(__cuda_array_interface__=cuda_interface(buffer)))
                for buffer in buffers
            )
            grid, block, shared_mem = self.launch
            self.kernel(grid, block, arrays, shared_mem=shared_mem)

    def _unproven(self, inputs: int) -> Collection[int]:
        """Only source that compiles as it stands shows which parameters point to `const`."""
        if getattr(self.kernel, "code", None) and not self.kernel.options:
            with contextlib.suppress(KernelError):
                return inspect_kernel(self.kernel.code, self.kernel.name, inputs)[2]
        return range(inputs)

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        return call_back(self.name, self._run, ins, outs, aliases, self._unproven(len(ins)))
