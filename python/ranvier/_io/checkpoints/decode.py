"""From the manifest's nodes back to an object."""

import collections
import importlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._io.checkpoints import classes
from ranvier._io.checkpoints.encode import KEY_KINDS, UNIT_FIELDS
from ranvier._io.errors import Refusal, shown
from ranvier._io.npz import Npz
from ranvier._runtime import units


def _unit(node: dict[str, Any]) -> Any:
    try:
        brainunit = units._brainunit() or importlib.import_module("brainunit")
    except ImportError as error:
        raise Refusal("it holds quantities with units: pip install brainunit.") from error
    dimension = brainunit.get_or_create_dimension(node["dimension"])
    return brainunit.Unit(dimension, **{name: node[name] for name in UNIT_FIELDS})


def _users_classes(node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict) and node.get("type") in ("namedtuple", "dataclass"):
        yield node["module"], node["class"]
    if isinstance(node, dict):
        node = list(node["fields"].values()) if "fields" in node else node.get("items")
    for child in node if isinstance(node, list) else ():
        yield from _users_classes(child)


class Decoder:
    def __init__(self, archive: Npz, offered: Iterable[type], manifest: dict[str, Any]) -> None:
        self._archive, self._offered, self._was_x64 = archive, list(offered), manifest["x64"]
        self._stored = set(_users_classes(manifest["root"]))
        self._arrays: dict[tuple[str, str], Any] = {}

    def _host_array(self, node: dict[str, Any]) -> np.ndarray:
        array = self._archive.read(node["member"])
        if "dtype" not in node:
            return array
        try:
            return array.view(np.dtype(node["dtype"]))
        except TypeError as error:
            raise Refusal(f"the type {shown(node['dtype'])} needs a newer JAX.") from error

    def _jax_array(self, node: dict[str, Any]) -> jax.Array:
        host = self._host_array(node)
        host = host.astype(host.dtype.newbyteorder("="), copy=False)
        if self._was_x64 and jax.dtypes.canonicalize_dtype(host.dtype) != host.dtype:
            raise Refusal(
                f"{shown(node['member'])} is {host.dtype}, which JAX would narrow. Start with "
                "jax.config.update('jax_enable_x64', True), as the program that saved it did."
            )
        with jax.enable_x64(host.itemsize > (8 if host.dtype.kind == "c" else 4)):
            array = jax.device_put(host)
            if node.get("weak"):  # Such an array comes only from a Python scalar.
                blank = jnp.full(host.shape, host.dtype.type(0).item())
                return blank.at[...].set(array) if blank.dtype == array.dtype else array
        return array

    def _array(self, node: dict[str, Any]) -> Any:
        key = node["type"], node["member"]
        if key not in self._arrays:
            self._arrays[key] = (self._jax_array if key[0] == "jax" else self._host_array)(node)
        return self._arrays[key]

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        match kind := node["type"]:
            case "int":
                return int(node["hex"], 16)
            case "float":
                return float(node["value"])
            case "complex":
                return complex(*self.value(node["items"]))
            case "bytes":
                return bytes.fromhex(node["hex"])
            case "range":
                return range(*self.value(node["items"]))
            case "tuple":
                return tuple(self.value(node["items"]))
            case "dict":
                return dict(self.value(node["items"]))
            case "ordered_dict":
                return collections.OrderedDict(self.value(node["items"]))
            case "jax" | "numpy":
                return self._array(node)
            case "scalar":
                return self._array(node)[()]
            case "key" if node["generator"] in KEY_KINDS:
                return jax.random.wrap_key_data(self._array(node), impl=node["generator"])
            case "unit":
                return _unit(node)
            case "quantity":
                return units.restore(self.value(node["value"]), _unit(node["unit"]))
            case "ranvier" | "namedtuple" | "dataclass":
                fields = {name: self.value(field) for name, field in node["fields"].items()}
                if kind == "ranvier":
                    return classes.own_instance(node["class"], fields)
                path = node["module"], node["class"]
                return classes.users_instance(kind, path, fields, self._offered, self._stored)
        raise Refusal(f"it holds a {shown(kind)}, from a newer release. Upgrade Ranvier.")
