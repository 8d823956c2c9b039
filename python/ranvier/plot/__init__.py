"""Spikes and connectivity, drawn on matplotlib's axes. Each function returns the axes."""

from ranvier._runtime.packages import require as _require
from ranvier._runtime.public import publish as _publish

_require("matplotlib")

from ranvier.plot._connectivity import connectivity as connectivity  # noqa: E402
from ranvier.plot._spikes import raster as raster  # noqa: E402
from ranvier.plot._spikes import rate as rate  # noqa: E402

_publish(globals())
