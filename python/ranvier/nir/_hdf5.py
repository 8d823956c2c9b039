"""A file's graph, as objects of the package `nir`.

`nir.read` follows links to other files, allocates whatever a file claims, and does not say which
node is at fault. So this walks the file, and leaves only the nodes to that package.
"""

import math
from typing import Any

import numpy as np

from ranvier._io.errors import PathLike, Refusal, as_damage, shown
from ranvier._io.hdf5 import CheckedFile
from ranvier._runtime.packages import require
from ranvier.nir._translation import KINDS, unknown
from ranvier.nir._wiring import MAX_EDGES, MAX_NODES

_MAX_DEPTH, _MAX_TEXT = 32, 1024


class Reader:
    """Counts what it reads, so that a part that is linked many times counts each time."""

    def __init__(self, max_values: int) -> None:
        self._nir, self._h5py = require("nir"), require("h5py")
        self._values, self._nodes, self._texts = max_values, MAX_NODES, 2 * MAX_EDGES + MAX_NODES

    def read(self, path: PathLike) -> Any:
        with CheckedFile(path) as file:
            if not (start := file.read(64)):
                raise Refusal("it is empty.")
            if start.startswith(b"version https://git-lfs"):
                raise Refusal("it is a pointer of Git LFS. Fetch the file with `git lfs pull`.")
            with as_damage("the HDF5 file"), self._h5py.File(file, "r") as root:
                return self._node(self._member(root, "node"), "", 0)

    def _member(self, group: Any, name: str) -> Any:
        where = shown(f"{group.name.rstrip('/')}/{name}")
        if (link := group.get(name, getlink=True)) is None:
            raise Refusal(f"it lacks {where}, so it is damaged or not a NIR file.")
        if not isinstance(link, self._h5py.HardLink):
            raise Refusal(f"{where} is a link, and links are not followed. Store the data there.")
        return group[name]

    def _value(self, group: Any, name: str) -> Any:
        data = self._member(group, name)
        where = shown(data.name)
        if not isinstance(data, self._h5py.Dataset) or data.shape is None:
            raise Refusal(f"it is damaged: {where} is not an array.")
        if data.external or data.is_virtual:
            raise Refusal(f"{where} lies in another file, which is not read. Store the data here.")
        is_text = self._h5py.check_string_dtype(data.dtype) is not None
        if not is_text and data.dtype.kind not in "biuf":
            raise Refusal(f"{where} holds {shown(data.dtype)}; expected real numbers or text.")
        size = max(math.prod(data.shape), math.prod(data.chunks or ()))
        self._spend(where, size * math.ceil(data.dtype.itemsize / 8))
        if data.size and not data.id.get_storage_size():  # It would read as zeros.
            raise Refusal(f"it is damaged: {where} was never written.")
        if not is_text:
            return data[()]
        texts = []  # One at a time, since any number of them can point to one long text.
        for place in np.ndindex(data.shape):
            self._texts -= 1
            if len(text := data[place]) > _MAX_TEXT or self._texts < 0:
                raise Refusal(f"{where} has over {MAX_EDGES:,} edges, or {_MAX_TEXT:,} letters.")
            texts.append(text.decode())
        return np.array(texts, object).reshape(data.shape)[()]

    def _spend(self, where: str, values: int) -> None:
        self._values -= values
        if self._values < 0:
            raise Refusal(f"{where} has {values:,} values, which is too many. Raise max_values=.")

    def _node(self, group: Any, name: str, depth: int) -> Any:
        self._nodes -= 1
        if self._nodes < 0 or depth > _MAX_DEPTH:
            raise Refusal(f"it has over {MAX_NODES:,} nodes, or subgraphs over {_MAX_DEPTH} deep.")
        where, kind = f"node {shown(name)}" if name else "the graph", self._value(group, "type")
        if kind == "NIRGraph":
            edges, members = self._value(group, "edges"), self._member(group, "nodes")
            if np.size(edges) and (np.shape(edges)[1:] != (2,) or edges.dtype != object):
                raise Refusal(f"the edges of {where} are not pairs of names.")
            prefix = name and f"{name}."
            nodes = {
                x: self._node(self._member(members, x), prefix + x, depth + 1) for x in members
            }
            return self._nir.NIRGraph(nodes, [tuple(edge) for edge in edges], type_check=False)
        if kind == "Identity":
            return self._nir.ir.graph.Identity({"input": None})
        if kind not in KINDS:
            raise Refusal(f"{where}: {unknown(kind)}")
        fields = {key: self._value(group, key) for key in group if key != "metadata"}
        if kind in ("Conv1d", "Conv2d"):
            fields.setdefault("input_shape", None)
        with as_damage(where, AssertionError, ArithmeticError):
            if "w_in" in fields:  # `nir` broadcasts it.
                self._spend(where, np.broadcast(fields["w_in"], fields["v_leak"]).size)
            with np.errstate(all="ignore"):
                return self._nir.dict2NIRNode(fields)
