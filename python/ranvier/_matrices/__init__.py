"""The stored matrices, and the base of all matrices."""

from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.compressed import CSC, CSR
from ranvier._matrices.coordinate import COO
from ranvier._matrices.dense import Dense
from ranvier._matrices.fixed import FixedNumConn, FixedNumPerPost, FixedNumPerPre

__all__ = [
    "COO",
    "CSC",
    "CSR",
    "DataRepresentation",
    "Dense",
    "FixedNumConn",
    "FixedNumPerPost",
    "FixedNumPerPre",
]
