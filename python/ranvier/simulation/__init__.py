"""What networks need beyond products, working alike in `lax.scan` and `fused_scan`."""

from ranvier._runtime.public import publish as _publish
from ranvier.simulation._noise import normal, poisson
from ranvier.simulation._propagators import Propagators, exprel, propagators
from ranvier.simulation._queue import DelayedMatrix, Queue
from ranvier.simulation._recording import Recording, record
from ranvier.simulation._run import Interrupted, run
from ranvier.simulation._time import Clock, to_steps

__all__ = [
    "Clock",
    "DelayedMatrix",
    "Interrupted",
    "Propagators",
    "Queue",
    "Recording",
    "exprel",
    "normal",
    "poisson",
    "propagators",
    "record",
    "run",
    "to_steps",
]
_publish(globals())
