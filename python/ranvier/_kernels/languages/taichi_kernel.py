"""A Taichi kernel as a JAX operation."""

import dataclasses
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ranvier._kernels.languages.callback import call_back
from ranvier._kernels.languages.copies import warn_of_copies
from ranvier._kernels.languages.foreign import located
from ranvier._kernels.languages.taichi_reads import unproven_inputs
from ranvier._runtime.errors import PerformanceWarning
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import Avals

# Taichi has one runtime, which serves one thread at a time.
_lock = threading.Lock()


def is_taichi_kernel(kernel: Any) -> bool:
    """Whether it is a result of `ti.kernel`."""
    return getattr(kernel, "_is_wrapped_kernel", False) is True


@dataclasses.dataclass(frozen=True)
class TaichiKernel:
    """Its outputs start at zero, since Taichi's kernels commonly accumulate into them."""

    kernel: Any
    platform: str

    @property
    def name(self) -> str:
        return f"Taichi kernel {located(self.kernel.__wrapped__)}"

    def _run(self, ins: Sequence[np.ndarray], outs: Sequence[np.ndarray]) -> None:
        for out in outs:
            out.fill(0)
        with _lock:
            self.kernel(*ins, *outs)
            require("taichi").sync()

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        taichi = require("taichi")
        # Taichi is started only if the user has not: starting it again would discard their fields.
        if taichi.lang.impl.get_runtime().prog is None:
            taichi.init(arch=taichi.cpu if self.platform == "cpu" else taichi.cuda)
        inputs = len(ins)

        def in_place(context: Any, buffers: list[Any]) -> None:
            arrays = [np.asarray(buffer) for buffer in buffers]
            self._run(arrays[:inputs], arrays[inputs:])

        def on_copies(*arrays: Any) -> list[np.ndarray]:
            results = [np.empty(out.shape, out.dtype) for out in outs]
            self._run([np.array(array, order="C") for array in arrays], results)
            return results

        if self.platform == "cpu":
            unproven = unproven_inputs(self.kernel.__wrapped__, inputs)
            warn_of_copies(self.name, unproven, aliases)
            return call_back(self.name, in_place, ins, outs, aliases, unproven)
        warnings.warn(
            f"{self.name}: its arrays pass through host memory on every call, since Taichi takes "
            "no device memory from XLA. A CuPy kernel or CUDA source avoids the copies.",
            PerformanceWarning,
            stacklevel=2,
        )
        return jax.pure_callback(on_copies, list(outs), *ins)
