"""The FFI targets that a fused loop can call as a stage (src/fuse/cpu/routines.h)."""

from collections.abc import Callable, Mapping
from typing import Any

# Takes a call's numbers of inputs and outputs, and its attributes. Makes sure that the engine has
# the routine, and gives its name and its int64 settings.
Prepare = Callable[[int, int, Mapping[str, Any]], tuple[str, Any]]

BY_TARGET: dict[str, Prepare] = {}
