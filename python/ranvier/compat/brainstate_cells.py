"""The cells of `ranvier.pararnn` as brainstate modules, whose parameters are `ParamState`s."""

from typing import Any

import brainstate

from ranvier.pararnn import _cells


class _Stateful(_cells.Cell, brainstate.nn.Module):
    __call__ = brainstate.nn.Module.__call__
    update = _cells.Cell.__call__

    def _hold(self, array: Any) -> Any:
        return brainstate.ParamState(array)


class GRUDiagMH(_cells.Gru, _Stateful):
    __doc__ = _cells.GRUDiagMH.__doc__


class LSTMCIFGDiagMH(_cells.Lstm, _Stateful):
    __doc__ = _cells.LSTMCIFGDiagMH.__doc__
