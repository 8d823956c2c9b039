"""The `*_p` objects of `ranvier.pararnn`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ranvier.compat.benchmark import BenchmarkConfig
from ranvier.compat.builtin_kernel import BuiltinKernel
from ranvier.pararnn import _fused, _scan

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


def _define(name: str, function: Callable[..., Any], inputs: str, *state: int) -> BuiltinKernel:
    names = inputs.split()
    doc = f"{function.__name__}, for the registry: `call({', '.join(names)})`."
    kernel = BuiltinKernel(name, function, names, doc)
    kernel.def_tags("pararnn")
    kernel.def_benchmark_data(functools.partial(_configs, names, state))
    return kernel


_ROWS: list[Any] = [
    ("parallel_reduce_diag", _scan.parallel_reduce_diag, "jac rhs", _CHANNELS),
    ("parallel_reduce_block_diag", _scan.parallel_reduce_block_diag, "jac rhs", _CHANNELS // 2, 2),
    ("parallel_reduce_dense", _scan.parallel_reduce_dense, "jac rhs", 16),
    ("fused_gru_diag_fwd", _fused.fused_gru_diag_forward, "A Bxpb", _CHANNELS),
    ("fused_gru_diag_bwd", _fused.fused_gru_diag_backward, "grad_y h A Bxpb", _CHANNELS),
    ("fused_lstm_cifg_diag_fwd", _fused.fused_lstm_cifg_diag_forward, "A Bxpb C", _CHANNELS),
    (
        "fused_lstm_cifg_diag_bwd",
        _fused.fused_lstm_cifg_diag_backward,
        "grad_y full_state A Bxpb C",
        *(2, _CHANNELS),
    ),
]
KERNELS = {f"{row[0]}_p": _define(*row) for row in _ROWS}
