"""Networks on several devices and machines, cut by postsynaptic neuron.

`by_probability`, `fixed_fan_in`, `fixed_fan_out` and `fixed_total` give the same synapses for a
seed as in `ranvier.random`. They also take:

    over: a `Partition`; or a mesh or a number of devices, for an even one.
    weight: one for all synapses, or `weight(pre, post)`: a function of NumPy vectors of the
        synapses' neurons, which gives one weight for each.
    delay: the same, in steps. With it, the result is a `DelayedMatrix` that holds the matrix.
    columns: more of those, by name.
"""

from ranvier._runtime.public import publish as _publish
from ranvier.sharding._build import from_edges as from_edges
from ranvier.sharding._cut import partition as partition
from ranvier.sharding._loop import scan as scan
from ranvier.sharding._loop import silence as silence
from ranvier.sharding._matrix import ShardedMatrix as ShardedMatrix
from ranvier.sharding._neurons import Partition as Partition
from ranvier.sharding._neurons import ShardedArray as ShardedArray
from ranvier.sharding._random import by_probability as by_probability
from ranvier.sharding._random import fixed_fan_in as fixed_fan_in
from ranvier.sharding._random import fixed_fan_out as fixed_fan_out
from ranvier.sharding._random import fixed_total as fixed_total
from ranvier.sharding._shards import on_shards as on_shards
from ranvier.sharding._store import load as load
from ranvier.sharding._store import save as save

_publish(globals())
