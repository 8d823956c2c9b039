"""Checkpoints that each process writes its own part of, and that open on any number of devices.

docs/sharding.md defines the folder. Its manifest is replaced last, in one step, so the folder
always holds one whole checkpoint.
"""

import bisect
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier._io.checkpoints import archive
from ranvier._io.errors import FileFormatError, PathLike
from ranvier._runtime import units
from ranvier._runtime.arguments import is_traced
from ranvier.sharding import _build
from ranvier.sharding._matrix import rows_of
from ranvier.sharding._neurons import (
    Over,
    Partition,
    ShardedArray,
    balanced,
    cumulative_costs,
    mesh_of,
)
from ranvier.sharding._shards import is_part, only_partition, partition_of
from ranvier.simulation import DelayedMatrix

VERSION = 1
MANIFEST = "manifest.npz"
_MARK = "ranvier.sharding"
_PART = re.compile(r"\.?part-([0-9a-f]{14})-\d+-\d+\.npz(\.[0-9a-f]+\.partial)?")
_COST_POINTS = 256  # For each device.


def _part_path(folder: Path, tag: str, number: int, device: int) -> Path:
    return folder / f"part-{tag}-{number}-{device}.npz"


def _on_host(tree: Any) -> Any:
    """Replicated arrays that span processes, as this process's copy."""

    def local(x: Any) -> Any:
        is_shared = (
            isinstance(x, jax.Array) and not x.is_fully_addressable and x.is_fully_replicated
        )
        return x.addressable_data(0) if is_shared else x

    leaves = jax.tree.leaves(tree)
    return tree if all(local(x) is x for x in leaves) else jax.tree.map(local, tree)


def _describe(neurons: Partition, part: Any) -> tuple[dict[str, Any], Iterator[Any]]:
    """What the manifest says of a sharded part, and the contents of each local device's file."""
    counts = np.diff(neurons.bounds)[neurons._local()]
    if isinstance(part, ShardedArray):
        slots, unit = units.split(part._checked())
        own = zip(neurons._parts(slots), counts, strict=True)
        return {"kind": "array", "unit": unit}, ({"values": x[..., :n]} for x, n in own)
    matrix, arrays = part, {}
    if isinstance(part, DelayedMatrix):
        matrix, arrays = part.matrix, {"delays": part.delays}
    if matrix._rows is None:
        return {"kind": "generated", "matrix": _on_host(matrix._weights)}, iter(())
    weights, unit = units.split(matrix._weights)
    arrays |= {"indices": matrix._rows.indices} | ({"weights": weights} if weights.ndim else {})
    arrays |= {f"column {k}": x for k, x in enumerate(jax.tree.leaves(matrix.columns))}

    def contents(indptr: np.ndarray, *padded: np.ndarray) -> dict[str, Any]:
        return {"indptr": indptr[:-1]} | {
            k: x[: indptr[-2]] for k, x in zip(arrays, padded, strict=True)
        }

    entry = {
        "kind": "matrix",
        "rows": matrix.shape[0],
        "unit": unit,
        "shared_weight": None if weights.ndim else np.asarray(weights),
        "indexed": matrix._columns is not None,
        "backend": matrix.backend,
    }
    if matrix.columns:
        entry["columns"] = jax.tree.map(lambda x: np.zeros(0, x.dtype), matrix.columns)
    return entry, map(contents, *map(neurons._parts, (matrix._rows.indptr, *arrays.values())))


def _together(neurons: Partition, action: Callable[[], Any], undo: Callable[[], Any]) -> None:
    """Runs `action` and waits for all processes. If it fails in one, all call `undo` and raise."""
    failure = None
    try:
        action()
    except Exception as error:
        failure = error
    if neurons._share([failure is not None] for _ in neurons._local()).any():
        undo()
        raise failure or OSError("sharding.save: another process failed to write; see its error.")


def _remove_parts(folder: Path, keep: Callable[[str], bool]) -> None:
    """Takes those that a kill left half written, too."""
    for path in folder.glob("*part-*"):
        if (match := _PART.fullmatch(path.name)) and not keep(match[1]):
            with contextlib.suppress(OSError):
                path.unlink()


def save(folder: PathLike, tree: Any) -> None:
    """Writes a pytree with sharded parts. All processes call it, with one folder that all can see.

    After a kill or a full disk, the folder still holds the whole of the previous checkpoint.

    Args:
        tree: sharded matrices and arrays of one partition, and whatever `ranvier.save` stores.
    """
    folder, neurons = Path(folder), only_partition("sharding.save", tree)
    if is_traced(*jax.tree.leaves(tree)):
        raise TypeError("sharding.save: an array is traced. Call it outside jit, scan and grad.")
    local = neurons._local()
    tag = f"{neurons._share([int.from_bytes(os.urandom(7))] for _ in local)[0, 0]:014x}"
    inputs = [np.zeros(count, np.int64) for count in np.diff(neurons.bounds)[local]]
    parts, structure = jax.tree.flatten(tree, is_leaf=is_part)

    def write_parts() -> None:
        folder.mkdir(exist_ok=True)
        for number, part in enumerate(parts):
            if partition_of(part) is None:
                parts[number] = _on_host(part)
                continue
            entry, files = _describe(neurons, part)
            parts[number] = {_MARK: number, **entry}
            for device, own, contents in zip(local, inputs, files, strict=False):
                archive.save(_part_path(folder, tag, number, device), contents)
                own += np.bincount(contents.get("indices", np.zeros(0, int)), minlength=own.size)

    def sample(inputs: np.ndarray) -> np.ndarray:
        ends = np.arange(1, _COST_POINTS + 1) * inputs.size // _COST_POINTS
        return np.concatenate([ends, cumulative_costs(inputs)[ends]])

    def commit() -> None:
        filed = [k for k, part in enumerate(parts) if _is_entry(part) and "matrix" not in part]
        for number, device in itertools.product(filed, range(neurons.mesh.size)):
            if not (path := _part_path(folder, tag, number, device)).exists():
                raise OSError(f"sharding.save: {path} is missing. All processes need one folder.")
        totals = np.cumsum(costs[:, -1]) - costs[:, -1]
        manifest = {
            _MARK: VERSION,
            "tag": tag,
            "bounds": neurons.bounds,
            "ends": np.append(0, ends + np.array(neurons.bounds[:-1])[:, None]),
            "costs": np.append(0, costs + totals[:, None]),
            "tree": jax.tree.unflatten(structure, parts),
        }
        archive.save(folder / MANIFEST, manifest)

    def discard() -> None:
        _remove_parts(folder, tag.__ne__)

    is_first = jax.process_index() == 0
    _together(neurons, write_parts, discard)
    ends, costs = np.split(neurons._share(map(sample, inputs)), 2, axis=1)
    _together(neurons, commit if is_first else lambda: None, discard)
    if is_first:
        _remove_parts(folder, tag.__eq__)


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and _MARK in value


def _restore(folder: Path, manifest: dict[str, Any], neurons: Partition, entry: Any) -> Any:
    if not _is_entry(entry):
        return entry
    if entry["kind"] == "generated":
        return _build.generated(entry["matrix"], neurons)
    bounds = manifest["bounds"]

    @functools.lru_cache(maxsize=1)
    def read(device: int) -> Any:
        path = _part_path(folder, manifest["tag"], entry[_MARK], device)
        if not _PART.fullmatch(path.name) or path.parent != folder or not path.exists():
            raise FileFormatError(f"{path} is missing from its checkpoint. Use another copy.")
        return archive.load(path)

    def holders(first: int, end: int) -> range:
        """The devices that held those neurons; at least one."""
        start = min(bisect.bisect_right(bounds, first), len(bounds) - 1) - 1
        return range(start, max(bisect.bisect_left(bounds, end), start + 1))

    def narrowed(array: np.ndarray) -> np.ndarray:
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            raise FileFormatError(
                f"{folder} holds {array.dtype}, which needs JAX's 64-bit mode. Start with "
                "jax.config.update('jax_enable_x64', True)."
            )
        return array

    def values(ids: np.ndarray) -> Any:
        devices = holders(ids[0], ids[-1] + 1)
        joined = np.concatenate([read(k)["values"] for k in devices], -1)
        return units.restore(narrowed(joined[..., ids - bounds[devices[0]]]), entry["unit"])

    def edges(first: int, end: int) -> Any:
        found = []
        for device in holders(first, end):
            file = read(device)
            post = file["indices"] + np.int32(bounds[device])
            own = (post >= first) & (post < end)
            arrays = {"pre": rows_of(file["indptr"]), "post": post}
            arrays |= {name: file[name] for name in file.keys() - {"indices", "indptr"}}
            found.append({name: array[own] for name, array in arrays.items()})
        joined = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
        weights = narrowed(joined.get("weights", entry["shared_weight"]))
        delays = [joined["delays"]] if "delays" in joined else []
        names: Any = jax.tree.structure(entry.get("columns", {}))
        columns = names.unflatten(narrowed(joined[f"column {k}"]) for k in range(names.num_leaves))
        return (
            joined["pre"],
            joined["post"],
            units.restore(weights, entry["unit"]),
            *delays,
            columns,
        )

    if entry["kind"] == "array":
        return neurons.build(values)
    shape = entry["rows"], neurons.neurons
    matrix = _build.build("sharding.load", edges, shape, neurons, entry["backend"])
    return _build.indexed(matrix) if entry["indexed"] else matrix


def load(folder: PathLike, over: Over, *, classes: Iterable[type] = ()) -> Any:
    """What `save` wrote, on any number of devices. Each process reads the files that it needs.

    Args:
        over: a `Partition`; or a mesh or a number of devices, which balances the stored synapses.
        classes: as for `ranvier.load`.

    Raises:
        FileFormatError: if the checkpoint is damaged, or from a newer release.
    """
    folder = Path(folder)
    manifest = archive.load(folder / MANIFEST, classes=classes)
    if not _is_entry(manifest) or manifest[_MARK] > VERSION:
        raise FileFormatError(
            f"{folder} was not written by sharding.save, or by a newer release. Upgrade Ranvier."
        )
    if isinstance(over, Partition):
        neurons = over
    elif (mesh := mesh_of("sharding.load", over)).size == len(manifest["bounds"]) - 1:
        neurons = Partition(manifest["bounds"], mesh)
    else:
        neurons = balanced(manifest["ends"], manifest["costs"], mesh)
    if neurons.neurons != manifest["bounds"][-1]:
        raise ValueError(
            f"sharding.load: {folder} has {manifest['bounds'][-1]} neurons, and the partition "
            f"{neurons.neurons}. Pass a mesh, or the partition of the same network."
        )
    restore = functools.partial(_restore, folder, manifest, neurons)
    return jax.tree.map(restore, manifest["tree"], is_leaf=lambda x: _is_entry(x) or is_part(x))
