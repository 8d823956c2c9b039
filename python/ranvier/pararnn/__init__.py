"""Nonlinear recurrent networks, run and trained in parallel over time."""

from ranvier._kernels.registry import RNN_OPERATIONS as _KERNELS
from ranvier._runtime.public import publish as _publish
from ranvier.pararnn._auto import AutoRNNCell, detect_structure, parallel_rnn
from ranvier.pararnn._cells import GRUDiagMH, LSTMCIFGDiagMH, Parameter
from ranvier.pararnn._fused import (
    fused_gru_diag_backward,
    fused_gru_diag_forward,
    fused_lstm_cifg_diag_backward,
    fused_lstm_cifg_diag_forward,
)
from ranvier.pararnn._manual import BaseRNNCell, apply_rnn
from ranvier.pararnn._newton import ApplicationMode, NewtonConfig, newton_solve
from ranvier.pararnn._report import ConvergenceError
from ranvier.pararnn._scan import (
    parallel_reduce_block_diag,
    parallel_reduce_dense,
    parallel_reduce_diag,
)
from ranvier.pararnn._tables import INITIALIZERS, NONLINEARITIES, get_nonlinearity, initialize

# The same scans: their caller has already reversed time.
parallel_reduce_diag_bwd = parallel_reduce_diag
parallel_reduce_block_diag_bwd = parallel_reduce_block_diag

__all__ = [
    "INITIALIZERS",
    "NONLINEARITIES",
    "ApplicationMode",
    "AutoRNNCell",
    "BaseRNNCell",
    "ConvergenceError",
    "GRUDiagMH",
    "LSTMCIFGDiagMH",
    "NewtonConfig",
    "Parameter",
    "apply_rnn",
    "detect_structure",
    "fused_gru_diag_backward",
    "fused_gru_diag_forward",
    "fused_lstm_cifg_diag_backward",
    "fused_lstm_cifg_diag_forward",
    "get_nonlinearity",
    "initialize",
    "newton_solve",
    "parallel_reduce_block_diag",
    "parallel_reduce_block_diag_bwd",
    "parallel_reduce_dense",
    "parallel_reduce_diag",
    "parallel_reduce_diag_bwd",
    "parallel_rnn",
]
__all__ += _KERNELS
globals().update(_KERNELS)
_publish(globals())
