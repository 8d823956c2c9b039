"""What networks need beyond products, working alike in `lax.scan` and `fused_scan`."""

from ranvier._runtime.public import publish as _publish
from ranvier.simulation._delayed import DelayedMatrix as DelayedMatrix
from ranvier.simulation._noise import normal as normal
from ranvier.simulation._noise import poisson as poisson
from ranvier.simulation._propagators import Propagators as Propagators
from ranvier.simulation._propagators import exprel as exprel
from ranvier.simulation._propagators import propagators as propagators
from ranvier.simulation._queue import Queue as Queue
from ranvier.simulation._recording import Recording as Recording
from ranvier.simulation._recording import record as record
from ranvier.simulation._run import Interrupted as Interrupted
from ranvier.simulation._run import run as run
from ranvier.simulation._time import Clock as Clock
from ranvier.simulation._time import to_steps as to_steps
from ranvier.simulation._trace import LazyTrace as LazyTrace

_publish(globals())
