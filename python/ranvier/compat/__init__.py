"""Other libraries' names, as thin forwards."""

from ranvier.compat.custom_op import XLACustomOp

__all__ = ["XLACustomOp"]
