"""The `*_p` objects of `ranvier.pararnn`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ranvier._kernels import registry
from ranvier.compat.benchmark.timing import BenchmarkConfig
from ranvier.compat.builtin_kernel import BuiltinKernel

_SEQUENCES, _CHANNELS = (4, 1024), 64


def _configs(inputs: Sequence[str], state: tuple[int, ...], **_: Any) -> Iterator[BenchmarkConfig]:
    """Inputs small enough that the recurrence contracts."""
    states = (*_SEQUENCES, *state)
    shapes = {
        "jac": states if state == (_CHANNELS,) else (*states, state[-1]),
        "A": (3, _CHANNELS),
        "C": (2, _CHANNELS),
        "Bxpb": (*_SEQUENCES, 3, _CHANNELS),
    }
    rng = np.random.default_rng(0)
    arrays = (rng.uniform(-0.2, 0.2, shapes.get(name, states)) for name in inputs)
    yield BenchmarkConfig(f"{states}", tuple(array.astype(np.float32) for array in arrays))


def _call(function: str, *args: Any, **keywords: Any) -> Any:
    from ranvier import pararnn  # On first use, so that `import ranvier` stays quick.

    return getattr(pararnn, function)(*args, **keywords)


def _define(name: str, function: str, inputs: str, *state: int) -> BuiltinKernel:
    names = inputs.split()
    doc = f"{function}, for the registry: `call({', '.join(names)})`."
    kernel = BuiltinKernel(name, functools.partial(_call, function), names, doc)
    kernel.def_tags("pararnn")
    kernel.def_benchmark_data(functools.partial(_configs, names, state))
    return kernel


_ROWS: list[Any] = [
    ("parallel_reduce_diag", "parallel_reduce_diag", "jac rhs", _CHANNELS),
    ("parallel_reduce_block_diag", "parallel_reduce_block_diag", "jac rhs", _CHANNELS // 2, 2),
    ("parallel_reduce_dense", "parallel_reduce_dense", "jac rhs", 16),
    ("fused_gru_diag_fwd", "fused_gru_diag_forward", "A Bxpb", _CHANNELS),
    ("fused_gru_diag_bwd", "fused_gru_diag_backward", "grad_y h A Bxpb", _CHANNELS),
    ("fused_lstm_cifg_diag_fwd", "fused_lstm_cifg_diag_forward", "A Bxpb C", _CHANNELS),
    (
        "fused_lstm_cifg_diag_bwd",
        "fused_lstm_cifg_diag_backward",
        "grad_y full_state A Bxpb C",
        *(2, _CHANNELS),
    ),
]
registry.RNN_OPERATIONS.update({f"{row[0]}_p": _define(*row) for row in _ROWS})
