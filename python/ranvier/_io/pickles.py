"""The private paths by which release 0.1.0's pickles and checkpoints name classes and functions.

`pickle` looks a name up in `sys.modules`, so each path gets an entry there.
"""

import sys
import types
from collections.abc import Mapping
from typing import Any

from ranvier._matrices.generated.exports import JITCStructure
from ranvier._matrices.stored.coordinate import COOInfo
from ranvier._product.spec import WeightKind
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier._runtime.packages import MissingPackageError

# Packages under `ranvier`, and their modules that defined a public name.
_PUBLIC = {
    "_custom": "backends benchmark benchmark_record benchmark_result lfsr numba_cpu numba_cuda "
    "registry rules warp_types",
    "_events": "packed",
    "_files": "connectivity errors",
    "_files.store": "archive",
    "_functions": "delays indices plasticity products rules synapses",
    "_jit": "backends loaders targets utilities",
}
# Classes that users meet but never import: as errors and attributes.
_PRIVATE: dict[str, dict[str, type]] = {
    "_custom.packages": {"MissingPackageError": MissingPackageError},
    "_errors": {"DTypeError": DTypeError, "ShapeError": ShapeError},
    "_generated.exports": {"JITCStructure": JITCStructure},
    "_matrices.coordinate": {"COOInfo": COOInfo},
    "_ops.spec": {"WeightKind": WeightKind},
}


def register_old_paths(namespace: Mapping[str, Any]) -> None:
    """`namespace` is that of `ranvier`."""

    def find(name: str) -> Any:
        if name not in namespace["__all__"]:
            raise AttributeError(f"Ranvier has no public name {name!r}.", name=name)
        return namespace[name]

    paths = [f"{package}.{name}" for package, names in _PUBLIC.items() for name in names.split()]
    for path in [*paths, *_PRIVATE]:
        name = f"ranvier.{path}"
        while name not in sys.modules:  # Python imports a module's packages first.
            sys.modules[name] = types.ModuleType(name)
            name = name.rpartition(".")[0]
        vars(sys.modules[f"ranvier.{path}"]).update(_PRIVATE.get(path, {}), __getattr__=find)
