"""The front end of the loop compiler in src/fuse."""

from ranvier._fuse import derivatives as derivatives  # Registers the loop's rules.
from ranvier._fuse import visits as visits  # Registers the lowering of a synapse's rule.
from ranvier._fuse.everywhere import fuse
from ranvier._fuse.scan import explain, fused_scan

__all__ = ["explain", "fuse", "fused_scan"]
