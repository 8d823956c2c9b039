"""Shape and layout operations with NumPy's meaning, on the engine's plans.

They work under `jit`, `vmap` and `shard_map`, and have derivatives of any order. XLA cannot fuse
them with the operations around them, so `jax.numpy` is often the better choice; see docs/layout.md.
"""

from ranvier._runtime.public import publish as _publish
from ranvier.layout._errors import InvalidProblem as InvalidProblem
from ranvier.layout._errors import Unsupported as Unsupported
from ranvier.layout._functions import concat as concat
from ranvier.layout._functions import fill as fill
from ranvier.layout._functions import flip as flip
from ranvier.layout._functions import pad as pad
from ranvier.layout._functions import permute as permute
from ranvier.layout._functions import repeat as repeat
from ranvier.layout._functions import roll as roll
from ranvier.layout._functions import tril as tril
from ranvier.layout._functions import triu as triu
from ranvier.layout._functions import write_slice as write_slice

_publish(globals())
