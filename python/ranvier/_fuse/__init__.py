"""The front end of the loop compiler in src/fuse."""

from ranvier._fuse.scan import explain, fused_scan

__all__ = ["explain", "fused_scan"]
