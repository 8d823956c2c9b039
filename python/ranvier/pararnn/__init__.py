"""Nonlinear recurrent networks, run and trained in parallel over time."""

from ranvier._kernels.registry import RNN_OPERATIONS as _KERNELS
from ranvier._runtime.public import publish as _publish
from ranvier.pararnn._auto import AutoRNNCell as AutoRNNCell
from ranvier.pararnn._auto import detect_structure as detect_structure
from ranvier.pararnn._auto import parallel_rnn as parallel_rnn
from ranvier.pararnn._cells import GRUDiagMH as GRUDiagMH
from ranvier.pararnn._cells import LSTMCIFGDiagMH as LSTMCIFGDiagMH
from ranvier.pararnn._cells import Parameter as Parameter
from ranvier.pararnn._fused import fused_gru_diag_backward as fused_gru_diag_backward
from ranvier.pararnn._fused import fused_gru_diag_forward as fused_gru_diag_forward
from ranvier.pararnn._fused import fused_lstm_cifg_diag_backward as fused_lstm_cifg_diag_backward
from ranvier.pararnn._fused import fused_lstm_cifg_diag_forward as fused_lstm_cifg_diag_forward
from ranvier.pararnn._manual import BaseRNNCell as BaseRNNCell
from ranvier.pararnn._manual import apply_rnn as apply_rnn
from ranvier.pararnn._newton import ApplicationMode as ApplicationMode
from ranvier.pararnn._newton import NewtonConfig as NewtonConfig
from ranvier.pararnn._newton import newton_solve as newton_solve
from ranvier.pararnn._report import ConvergenceError as ConvergenceError
from ranvier.pararnn._scan import parallel_reduce_block_diag as parallel_reduce_block_diag
from ranvier.pararnn._scan import parallel_reduce_dense as parallel_reduce_dense
from ranvier.pararnn._scan import parallel_reduce_diag as parallel_reduce_diag
from ranvier.pararnn._tables import INITIALIZERS as INITIALIZERS
from ranvier.pararnn._tables import NONLINEARITIES as NONLINEARITIES
from ranvier.pararnn._tables import get_nonlinearity as get_nonlinearity
from ranvier.pararnn._tables import initialize as initialize

# The same scans: their caller has already reversed time.
parallel_reduce_diag_bwd = parallel_reduce_diag
parallel_reduce_block_diag_bwd = parallel_reduce_block_diag

globals().update(_KERNELS)
_publish(globals())
