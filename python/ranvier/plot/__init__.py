"""Spikes and connectivity, drawn on matplotlib's axes. Each function returns the axes."""

from ranvier._runtime.packages import require as _require
from ranvier._runtime.public import publish as _publish

_require("matplotlib")

from ranvier.plot._connectivity import connectivity  # noqa: E402
from ranvier.plot._spikes import raster, rate  # noqa: E402

__all__ = ["connectivity", "raster", "rate"]
_publish(globals())
