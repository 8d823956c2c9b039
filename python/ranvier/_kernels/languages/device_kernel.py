"""A CUDA kernel that the engine launches on XLA's stream (src/kernel/xla/device_launch.h)."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from typing import Any, Literal

import jax
import numpy as np

from ranvier._kernels.languages.copies import with_copies
from ranvier._kernels.languages.launch import Launch
from ranvier._runtime import native
from ranvier._runtime.primitive import Avals

# In a list of parameters, the address of the next array: the inputs, then the outputs.
ADDRESS = -1
# Every device takes 4 KiB of parameters, and each of these has 8 bytes.
MAX_PARAMETERS = 512


@dataclasses.dataclass(frozen=True)
class DeviceCode:
    """The text of a kernel, which travels within the program that calls it."""

    language: Literal["ptx", "cuda"]
    text: str
    symbol: str
    # Stands for what else decides the code, such as the headers that the text includes.
    version: str = ""


def launch_natively(
    name: str,
    code: DeviceCode,
    launch: Launch,
    parameters: Sequence[int],
    ins: Sequence[Any],
    outs: Avals,
    aliases: dict[int, int],
    unproven: Collection[int],
) -> Sequence[Any]:
    """Traces one launch, on copies of the `unproven` inputs.

    Each parameter is `ADDRESS` or a 64-bit value that is not negative.
    """
    if len(parameters) > MAX_PARAMETERS:
        raise ValueError(
            f"{name}: its arrays take {8 * len(parameters)} bytes of kernel parameters; the limit "
            f"is {8 * MAX_PARAMETERS}. Stack those of one shape."
        )
    target = native.ffi_target("ranvier_device_kernel", "CUDA")
    results, aliases = with_copies(ins, outs, aliases, unproven)
    return jax.ffi.ffi_call(target, results, input_output_aliases=aliases)(
        *ins,
        name=name,
        digest=hashlib.sha256(repr(code).encode()).hexdigest(),
        launch=np.array([*launch.grid, *launch.block, launch.shared_mem], np.int64),
        parameters=np.array(parameters, np.int64),
        language=code.language,
        text=code.text,
        symbol=code.symbol,
    )[: len(outs)]
