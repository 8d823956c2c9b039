"""Networks in NIR, the format that snnTorch, Norse, Spyx and neuromorphic chips exchange.

`load` gives a `Network`, which runs in `fused_scan` and can be trained. `sequential`, `recurrent`
and `Network` make one of matrices and the parts of `ranvier.models`. `save` writes either kind.
Files need the package `nir`.
"""

from ranvier._runtime.public import publish as _publish
from ranvier.nir._files import load as load
from ranvier.nir._files import save as save
from ranvier.nir._files import to_graph as to_graph
from ranvier.nir._layers import recurrent as recurrent
from ranvier.nir._layers import sequential as sequential
from ranvier.nir._network import Network as Network
from ranvier.nir._network import NetworkState as NetworkState

_publish(globals())
