"""What networks need beyond products, working alike in `lax.scan` and `fused_scan`."""

from ranvier.simulation._queue import DelayedMatrix, Queue
from ranvier.simulation._recording import Recording, record
from ranvier.simulation._time import Clock, to_steps

__all__ = ["Clock", "DelayedMatrix", "Queue", "Recording", "record", "to_steps"]
