"""From an object to the manifest's nodes, and the arrays that they name."""

import collections
import dataclasses
import math
import re
from typing import Any

import jax
import numpy as np

from ranvier._io.checkpoints import classes
from ranvier._io.npz import MAX_HEADER
from ranvier._runtime import units

MANIFEST = "ranvier"
MAX_DEPTH = 100
DIMENSIONS = ("m", "kg", "s", "A", "K", "mol", "cd")
UNIT_FIELDS = ("scale", "base", "factor", "name", "dispname", "is_fullname")
KEY_KINDS = ("threefry2x32", "rbg", "unsafe_rbg")

Place = tuple[Any, ...]  # The keys, indices and field names that lead to a value.


def _refuse(place: Place, cause: str) -> TypeError:
    where = "/".join(map(str, place[:12])) or "the object"
    return TypeError(f"save: cannot store {where}: {cause}")


def _is_extension(dtype: np.dtype) -> bool:
    """bfloat16 and its kin, which .npy cannot name."""
    return dtype.type.__module__.startswith("ml_dtypes")


def _has_extension_field(dtype: np.dtype) -> bool:
    parts = [part[0].base for part in (dtype.fields or {}).values()]
    return any(_is_extension(part) or _has_extension_field(part) for part in parts)


def _unit(unit: Any) -> dict[str, Any]:
    fields = {name: np.asarray(getattr(unit, name)).item() for name in UNIT_FIELDS}
    # brainunit 0.6 prints nS / cm^2 from parts that it keeps to itself, unless this is set.
    fields["is_fullname"] |= str(unit) == unit.dispname and unit.dispname[:1].isalpha()
    powers = [np.asarray(unit.dim.get_dimension(name)).item() for name in DIMENSIONS]
    return {"type": "unit", "dimension": powers, **fields}


class Encoder:
    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {}  # They stay on their devices until they are written.
        self._names: dict[int, str] = {}

    def members(self) -> list[tuple[str, Any]]:
        return list(self._arrays.items())

    @staticmethod
    def plain(array: Any) -> np.ndarray:
        """The array as the archive holds it."""
        array = np.asarray(array)
        return array.view(f"u{array.itemsize}") if _is_extension(array.dtype) else array

    def _member(self, array: Any, place: Place) -> str:
        """A name after its place, safe to unzip. An array that appears twice is stored once."""
        if id(array) not in self._names:
            parts = (re.sub(r"[^A-Za-z0-9_-]", "_", str(part))[:40] or "_" for part in place)
            name = "/".join(parts) or "array"
            if name in self._arrays or name == MANIFEST:
                name += f"~{len(self._arrays)}"
            self._arrays[name], self._names[id(array)] = array, name
        return self._names[id(array)]

    def _array(self, kind: str, array: Any, place: Place) -> dict[str, Any]:
        dtype = array.dtype
        if dtype.hasobject or dtype == jax.dtypes.float0 or _has_extension_field(dtype):
            raise _refuse(place, f"it is an array of {dtype}. Convert it with astype or tolist.")
        if dtype.fields and len(str(dtype).encode()) > MAX_HEADER // 4:
            raise _refuse(place, "its type has too many fields. Store them as a dict of arrays.")
        node = {"type": kind, "member": self._member(array, place)}
        return node | ({"dtype": dtype.name} if _is_extension(dtype) else {})

    def _jax_array(self, array: Any, place: Place) -> dict[str, Any]:
        if isinstance(array, jax.core.Tracer):
            raise _refuse(place, "it is traced. Call save outside jit, scan, grad and vmap.")
        if array.is_deleted():
            raise _refuse(place, "it has been donated or deleted. Save it before that.")
        if not (array.is_fully_addressable or array.is_fully_replicated):
            raise _refuse(place, "other processes hold parts of it. Use ranvier.sharding.save.")
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            if (kind := str(jax.random.key_impl(array))) not in KEY_KINDS:
                raise _refuse(place, f"its generator is {kind}. Store jax.random.key_data of it.")
            return self._array("key", jax.random.key_data(array), place) | {"generator": kind}
        return self._array("jax", array, place) | ({"weak": True} if array.weak_type else {})

    def _record(self, value: Any, place: Place) -> dict[str, Any]:
        cls = type(value)
        public = classes.public_name(cls)
        try:
            fields = classes.fields_of(value, public)
        except (ValueError, TypeError, AttributeError) as error:
            for leaf in jax.tree.leaves(value):
                if isinstance(leaf, jax.Array):
                    self._jax_array(leaf, place)  # Its refusal is the clearer one.
            raise _refuse(place, str(error)) from error
        nodes = {name: self.node(field, (*place, name)) for name, field in fields.items()}
        if public:
            return {"type": "ranvier", "class": public, "fields": nodes}
        kind = "dataclass" if dataclasses.is_dataclass(cls) else "namedtuple"
        return {"type": kind, "module": cls.__module__, "class": cls.__qualname__, "fields": nodes}

    def node(self, value: Any, place: Place) -> Any:
        """Types are matched exactly, since a subclass would not come back as itself."""
        if len(place) > MAX_DEPTH:
            raise _refuse(place, f"it contains itself, or is nested over {MAX_DEPTH} deep.")
        cls = type(value)
        if value is None or cls in (bool, str):
            return value
        if cls is int:
            return value if abs(value) <= 2**53 else {"type": "int", "hex": hex(value)}
        if cls is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if cls is complex:
            return {"type": "complex", "items": self.node([value.real, value.imag], place)}
        if cls is bytes:
            return {"type": "bytes", "hex": value.hex()}
        if cls is range:
            ends = [value.start, value.stop, value.step]
            return {"type": "range", "items": self.node(ends, place)}
        if cls in (list, tuple):
            items = [self.node(item, (*place, i)) for i, item in enumerate(value)]
            return items if cls is list else {"type": "tuple", "items": items}
        if cls in (dict, collections.OrderedDict):
            items = [[self.node(x, (*place, key)) for x in (key, value[key])] for key in value]
            return {"type": "dict" if cls is dict else "ordered_dict", "items": items}
        if isinstance(value, jax.Array):
            return self._jax_array(value, place)
        if cls in (np.ndarray, np.memmap):
            return self._array("numpy", value, place)
        if isinstance(value, np.generic):
            return self._array("scalar", np.asarray(value), place)
        plain, unit = units.split(value)
        if unit is value:
            return _unit(unit)
        if unit is not None:
            return {"type": "quantity", "value": self.node(plain, place), "unit": _unit(unit)}
        return self._record(value, place)
