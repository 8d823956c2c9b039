"""Generated connectivity: matrices that are drawn from a seed as they are read."""

from ranvier._matrices.generated.families import (
    JITCNormalC,
    JITCNormalR,
    JITCScalarC,
    JITCScalarMatrix,
    JITCScalarR,
    JITCUniformC,
    JITCUniformR,
)
from ranvier._matrices.generated.matrix import JITCMatrix

__all__ = [
    "JITCMatrix",
    "JITCNormalC",
    "JITCNormalR",
    "JITCScalarC",
    "JITCScalarMatrix",
    "JITCScalarR",
    "JITCUniformC",
    "JITCUniformR",
]
