"""The exceptions of `ranvier.layout`."""

import numpy as np

from ranvier._runtime.errors import UnsupportedOperationError


class InvalidProblem(ValueError):
    """Arguments that describe no operation: a bad axis, width, range or shape."""


class Unsupported(UnsupportedOperationError, ValueError):
    """A type, mode, rank or size that the plans do not cover."""


class AxisError(InvalidProblem, np.exceptions.AxisError):
    """An axis that the array lacks. Code written for NumPy catches it too."""
