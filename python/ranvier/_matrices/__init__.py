"""The stored matrices, and the base of all matrices."""

from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.stored.compressed import CSC, CSR
from ranvier._matrices.stored.coordinate import COO
from ranvier._matrices.stored.dense import Dense
from ranvier._matrices.stored.fixed import FixedNumConn, FixedNumPerPost, FixedNumPerPre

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
