"""Networks on several devices and machines, cut by postsynaptic neuron."""

from ranvier._runtime.public import publish as _publish
from ranvier.sharding._build import from_edges
from ranvier.sharding._cut import partition
from ranvier.sharding._loop import scan, silence
from ranvier.sharding._matrix import ShardedMatrix
from ranvier.sharding._neurons import Partition, ShardedArray
from ranvier.sharding._random import by_probability, fixed_fan_in, fixed_fan_out, fixed_total
from ranvier.sharding._shards import on_shards
from ranvier.sharding._store import load, save

__all__ = [
    "Partition",
    "ShardedArray",
    "ShardedMatrix",
    "by_probability",
    "fixed_fan_in",
    "fixed_fan_out",
    "fixed_total",
    "from_edges",
    "load",
    "on_shards",
    "partition",
    "save",
    "scan",
    "silence",
]
_publish(globals())
