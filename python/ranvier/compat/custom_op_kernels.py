"""The backend and the generator for each kind of kernel that `XLACustomOp` takes."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ranvier._kernels.backends import KernelGenerator
from ranvier._kernels.languages.cuda_source import CudaSourceKernel, find_kernel
from ranvier._kernels.languages.cupy_kernel import CupyKernel, is_cupy_kernel
from ranvier._kernels.languages.foreign import ForeignKernel, foreign_function
from ranvier._kernels.languages.launch import Launch
from ranvier._kernels.languages.numba_cpu import is_numba_function, numba_kernel
from ranvier._kernels.languages.taichi_kernel import TaichiKernel, is_taichi_kernel
from ranvier._runtime.primitive import Avals


def _taichi(kernel: Any, platform: str) -> tuple[str, KernelGenerator]:
    return "taichi", lambda outs, **_: foreign_function(TaichiKernel(kernel, platform), outs)


@dataclasses.dataclass(frozen=True)
class _Launched:
    """A kernel whose launch comes from the call's keywords, which only a GPU call must have."""

    name: str
    make: Callable[[Launch], ForeignKernel]
    keywords: tuple[Any, Any, int]
    platform = "gpu"

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        if None in self.keywords:
            raise ValueError(
                f"{self.name}: its GPU kernel needs the call keywords `grid` and `block`, each a "
                "tuple of one to three integers."
            )
        return self.make(Launch.of(*self.keywords, self.name)).emit(ins, outs, aliases)


def _launched(make: Callable[[Launch], ForeignKernel], name: str) -> KernelGenerator:
    def generator(
        outs: Avals, grid: Any = None, block: Any = None, shared_mem: int = 0, **_: Any
    ) -> Callable[..., Any]:
        return foreign_function(_Launched(name, make, (grid, block, shared_mem)), outs)

    return generator


def cpu_backend(kernel: Any, name: str) -> tuple[str, KernelGenerator]:
    if is_taichi_kernel(kernel):
        return _taichi(kernel, "cpu")
    if "numba" in sys.modules and is_numba_function(kernel):
        return "numba", lambda outs, **_: numba_kernel(kernel, outs)
    raise ValueError(
        f"{name}: cpu_kernel must be decorated with @numba.njit or @ti.kernel, got {kernel!r}."
    )


def gpu_backend(kernel: Any, name: str) -> tuple[str, KernelGenerator]:
    if is_taichi_kernel(kernel):
        return _taichi(kernel, "gpu")
    if is_cupy_kernel(kernel):
        return "cupy", _launched(functools.partial(CupyKernel, kernel), name)
    if isinstance(kernel, str):
        make = functools.partial(CudaSourceKernel, kernel, find_kernel(kernel, name))
        return "cuda_raw", _launched(make, name)
    raise ValueError(
        f"{name}: gpu_kernel must be CUDA source, a CuPy RawKernel, or a function decorated with "
        f"@cupyx.jit.rawkernel() or @ti.kernel; got {kernel!r}."
    )
