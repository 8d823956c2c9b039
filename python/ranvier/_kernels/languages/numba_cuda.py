"""`numba_cuda_kernel` and `numba_cuda_callable`: Numba's CUDA code as JAX operations.

Under Numba's simulator (NUMBA_ENABLE_CUDASIM=1) both run on the CPU.
"""

import dataclasses
import functools
import importlib.util
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._kernels.languages.callback import call_back, cuda_interface, device_index
from ranvier._kernels.languages.copies import warn_of_copies
from ranvier._kernels.languages.device_kernel import launch_natively
from ranvier._kernels.languages.foreign import check_vmap_method, foreign_function, located
from ranvier._kernels.languages.launch import Launch
from ranvier._runtime.errors import KernelNotAvailableError, PerformanceWarning
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import Avals
from ranvier._runtime.rules import check_callable

Dims = int | tuple[int, ...]

# The simulator keeps the running kernel in a global.
_simulator_lock = threading.Lock()


@functools.cache
def _is_simulated() -> bool:
    require("numba.cuda")
    # numba-cuda has its own settings; the CUDA target built into Numba shares Numba's.
    standalone = importlib.util.find_spec("numba_cuda") is not None
    config = require("numba.cuda.core.config" if standalone else "numba.core.config")
    return bool(config.ENABLE_CUDASIM)


def _require_compiler(name: str) -> None:
    """Raises while the call is traced, which is when an `XLACustomKernel` can still fall back."""
    if not _is_simulated() and not require("numba.cuda.cudadrv.nvvm").is_available():
        raise KernelNotAvailableError(
            f"{name} needs NVVM, which Numba did not find. Install it with "
            "`pip install 'numba-cuda[cu13]'`."
        )


def _run_on_stream(
    function: Callable[..., None], dtypes: Sequence[Any], context: Any, buffers: list[Any]
) -> None:
    """Calls `function(*arrays, stream)` on device arrays that share XLA's memory."""
    cuda = require("numba.cuda")

    def typed(arrays: Sequence[Any]) -> list[Any]:
        return [a if a.dtype == t else a.view(t) for a, t in zip(arrays, dtypes, strict=True)]

    if _is_simulated():
        wrap = require("numba.cuda.simulator.cudadrv.devicearray").FakeCUDAArray
        with _simulator_lock:
            function(*map(wrap, typed([np.asarray(buffer) for buffer in buffers])), cuda.stream())
        return
    with cuda.gpus[device_index(buffers[-1])]:
        arrays = [cuda.from_cuda_array_interface(cuda_interface(b), b, sync=False) for b in buffers]
        function(*typed(arrays), cuda.external_stream(context.stream))


def _call_on_stream(
    name: str,
    function: Any,
    ins: Sequence[Any],
    outs: Avals,
    aliases: dict[int, int],
    unproven: Collection[int],
) -> Sequence[Any]:
    """The CUDA array interface cannot name bfloat16, so such arrays cross as their bits."""

    def carrier(array: Any) -> Any:
        return np.dtype(np.uint16) if array.dtype == jnp.bfloat16 else array.dtype

    def cast(array: Any, dtype: Any) -> Any:
        return array if array.dtype == dtype else jax.lax.bitcast_convert_type(array, dtype)

    run = functools.partial(_run_on_stream, function, [array.dtype for array in (*ins, *outs)])
    carried = tuple(out.update(dtype=carrier(out)) for out in outs)
    results = call_back(name, run, [cast(x, carrier(x)) for x in ins], carried, aliases, unproven)
    return [cast(result, out.dtype) for result, out in zip(results, outs, strict=True)]


@dataclasses.dataclass(frozen=True)
class _Callable:
    function: Any

    @property
    def name(self) -> str:
        return f"Numba CUDA function {located(self.function)}"

    @property
    def platform(self) -> str:
        return "cpu" if _is_simulated() else "gpu"

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        return _call_on_stream(self.name, self.function, ins, outs, aliases, range(len(ins)))


@dataclasses.dataclass(frozen=True)
class _Kernel(_Callable):
    launch: Launch

    @property
    def name(self) -> str:
        return f"Numba CUDA kernel {located(self.function.py_func)}"

    def _launch_from_python(self, *arguments: Any) -> None:
        *arrays, stream = arguments
        if not self.launch.is_empty:
            grid, block, shared_mem = self.launch
            self.function[grid, block, stream, shared_mem](*arrays)

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        unproven: Collection[int] = range(len(ins))  # The simulator infers no types.
        if not _is_simulated():
            from ranvier._kernels.languages import numba_ptx

            arrays = [*ins, *outs]
            unproven = numba_ptx.unproven_of(self.function, arrays, len(ins))
            try:
                code = numba_ptx.device_code(self.function, self.name, arrays)
                parameters = numba_ptx.parameters_of(arrays)
            except numba_ptx.NeedsNumbasLauncherError as reason:
                message = f"{self.name} is launched from Python on every call, since {reason}."
                warnings.warn(message, PerformanceWarning, stacklevel=2)
            else:
                warn_of_copies(self.name, unproven, aliases)
                return launch_natively(
                    self.name, code, self.launch, parameters, ins, outs, aliases, unproven
                )
        return _call_on_stream(self.name, self._launch_from_python, ins, outs, aliases, unproven)


def _refuse_bfloat16(name: str, arrays: Sequence[Any]) -> None:
    if any(getattr(array, "dtype", None) == jnp.bfloat16 for array in arrays):
        raise ValueError(
            f"{name} cannot take or give bfloat16. Convert the array with astype, or pass its "
            "bits with jax.lax.bitcast_convert_type."
        )


def _checking_inputs(
    function: Callable[..., Any], name: str, allow_bfloat16: bool
) -> Callable[..., Any]:
    def call(*ins: Any) -> Any:
        arrays = [jnp.asarray(x) for x in ins]
        if not allow_bfloat16:
            _refuse_bfloat16(name, arrays)
        for index, array in enumerate(arrays):
            if array.ndim == 0:
                raise ValueError(f"{name}: input {index} is 0-d. Pass jnp.atleast_1d of it.")
        _require_compiler(name)
        return function(*arrays)

    return call


def numba_cuda_kernel(
    kernel: Any,
    outs: Any,
    *,
    grid: Dims | None = None,
    block: Dims | None = None,
    launch_dims: Dims | None = None,
    threads_per_block: int = 256,
    shared_mem: int = 0,
    vmap_method: str | None = None,
    input_output_aliases: dict[int, int] | None = None,
) -> Callable[..., Any]:
    """Makes a JAX function of a `cuda.jit` kernel, launched on XLA's stream.

    Args:
        kernel: gets `(*ins, *outs)` as arrays, and fills the outputs, which start uninitialised.
        outs, input_output_aliases: as for `numba_kernel`.
        grid, block: the launch's shape. Give both, or else `launch_dims`.
        launch_dims: the least threads along each axis; the kernel must ignore the surplus. Blocks
            have up to `threads_per_block`, 16 x 16 or 8 x 8 x 4 threads, by the number of axes.
        shared_mem: the bytes of dynamic shared memory per block.
        vmap_method: allowed with `launch_dims` only. Since the launch's shape is fixed, every
            method launches once per batch element.

    Returns:
        `f(*ins)`, whose result has the structure of `outs`.
    """
    caller = "numba_cuda_kernel"
    check_vmap_method(vmap_method, caller)
    if launch_dims is not None and grid is None and block is None:
        launch = Launch.covering(launch_dims, threads_per_block, shared_mem, caller)
    elif launch_dims is not None or grid is None or block is None:
        raise ValueError(f"{caller}: give either `grid` and `block`, or `launch_dims`.")
    elif vmap_method is not None:
        raise ValueError(f"{caller}: `vmap_method` goes with `launch_dims`, not with `grid`.")
    else:
        launch = Launch.of(grid, block, shared_mem, caller)
    _refuse_bfloat16(caller, jax.tree.leaves(outs))
    require("numba.cuda")
    if not {"CUDADispatcher", "FakeCUDAKernel"} & {base.__name__ for base in type(kernel).__mro__}:
        raise TypeError(f"{caller}: expected a function decorated with @cuda.jit, got {kernel!r}.")
    foreign = _Kernel(kernel, launch)
    function = foreign_function(foreign, outs, None, input_output_aliases)
    return _checking_inputs(function, foreign.name, False)


def numba_cuda_callable(
    func: Callable[..., None],
    outs: Any,
    *,
    vmap_method: str | None = None,
    input_output_aliases: dict[int, int] | None = None,
) -> Callable[..., Any]:
    """Makes a JAX function of a Python function that launches Numba CUDA kernels.

    Args:
        func: gets `(*ins, *outs, stream)`: device arrays, then XLA's stream, on which it must
            enqueue all its work. It runs at every call.
        outs, vmap_method, input_output_aliases: as for `numba_kernel`.

    Returns:
        `f(*ins)`, whose result has the structure of `outs`.
    """
    require("numba.cuda")
    check_callable(func, "numba_cuda_callable: func")
    foreign = _Callable(func)
    function = foreign_function(foreign, outs, vmap_method, input_output_aliases)
    return _checking_inputs(function, foreign.name, True)
