"""SONATA's edge files. An edge's attribute is that of its group, or else that of its type."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ranvier._io.connectomes import columns, edges, numbers, table_form
from ranvier._io.connectomes.blocks import blocks
from ranvier._io.connectomes.job import Connectome, Job, check_size
from ranvier._io.errors import PathLike, Refusal, as_damage, naming, shown
from ranvier._io.hdf5 import CheckedFile
from ranvier._runtime.packages import require

_IDS = 2**40  # A neuron's number is its node id, plus this for each population before its own.
_NO_VALUE = ("", "NULL", "NONE", "None")


def _table(path: PathLike, job: Job) -> list[dict[str, str]]:
    with naming(path), open(path, "rb") as file:
        lines = b"".join(block.text for block in blocks(file, job)).decode().split("\n")
        start = next((i for i, line in enumerate(lines) if "edge_type_id" in line.lower()), None)
        if start is None:
            raise Refusal("it has no column 'edge_type_id'. Pass the right table as edge_types=.")
        separator = next((mark for mark in table_form.SEPARATORS if mark in lines[start]), " ")
        header, *rows = (table_form.split(line, separator) for line in lines[start:])
        rows = [row for row in rows if any(row) and not row[0].startswith(("#", "```"))]
        if ragged := [row for row in rows if len(row) != len(header)]:
            raise Refusal(f"the type {shown(ragged[0][0])} does not have {len(header)} cells.")
    pairs = (zip(header, row, strict=True) for row in rows)
    return [{name.lower(): cell for name, cell in row if cell not in _NO_VALUE} for row in pairs]


def _vector(dataset: Any, size: int) -> np.ndarray:
    """Of ids or indices."""
    if dataset.shape != (size,) or dataset.dtype.kind not in "iu":
        raise Refusal(f"it is damaged: {dataset.name} holds {dataset.shape} of {dataset.dtype}.")
    if (values := dataset[:].astype(np.uint64)).max(initial=0) >= _IDS:
        raise Refusal(f"{dataset.name} has a value that is negative, or over {_IDS:,}.")
    return values.astype(np.int64)


def _attribute(population: Any, name: str, types: list[dict[str, str]], job: Job) -> np.ndarray:
    """NaN for an edge that has none."""
    count = len(population["source_node_id"])
    values = np.full(count, np.nan)
    if types := [row for row in types if name.lower() in row]:
        ids = [row.get("edge_type_id", "").removesuffix(".0") for row in types]
        if len({*ids}) < len(ids):
            raise Refusal("its table of types repeats an edge_type_id. Keep one row for each.")
        cells = pa.array([row[name.lower()] for row in types])
        parsed = numbers.settle([numbers.parse(cells, job, lambda i: f"type {ids[i]}", name)], job)
        kinds, places = np.unique(_vector(population["edge_type_id"], count), return_inverse=True)
        by_id = dict(zip(ids, parsed, strict=True))
        values = np.array([by_id.get(str(kind), np.nan) for kind in kinds])[places]
    groups, places = np.zeros(count, int), np.arange(count)  # If there is only one group.
    if "edge_group_id" in population:
        groups, places = (_vector(population[f"edge_group_{x}"], count) for x in ("id", "index"))
    for group in np.unique(groups):
        if (dataset := population.get(f"{group}/{name}")) is not None:
            check_size(edges=dataset.size)
            own = dataset[:].astype(np.float64, casting="same_kind")[places[groups == group]]
            values[groups == group] = np.where(np.isnan(own), np.inf, own)  # To be refused.
    return values


def _types_of(population: Any, table: list[dict[str, str]]) -> list[dict[str, str]]:
    own = population.name.rpartition("/")[2]
    return [row for row in table if row.get("population", own) == own]


def _extra(population: Any, name: str, table: list[dict[str, str]], job: Job) -> Any:
    """A numeric attribute, or the edges' types."""
    if name == "edge_type_id":
        return pa.array(_vector(population[name], len(population["source_node_id"])))
    values = _attribute(population, name, _types_of(population, table), job)
    if (is_missing := np.isnan(values)).any():
        raise Refusal(
            f"edge {is_missing.argmax()} of {shown(population.name)} has no {shown(name)}. Pass "
            "its table of types as edge_types=, or correct columns=."
        )
    return pa.array(values)


def _weights(population: Any, table: list[dict[str, str]], job: Job) -> numbers.Numbers:
    own, weights = population.name.rpartition("/")[2], np.ones(len(population["source_node_id"]))
    types = _types_of(population, table)
    product = "nsyns*syn_weight" if job.weight is None else str(job.weight)
    for name in [] if job.weight is False else map(str.strip, product.split("*")):
        values = _attribute(population, name, types, job)
        if (is_missing := np.isnan(values)).any() and name != "nsyns":
            raise Refusal(
                f"edge {is_missing.argmax()} of {shown(own)} has no {shown(name)}. Pass its table "
                "of types as edge_types=, another attribute as weight=, or weight=False."
            )
        weights *= np.where(is_missing, 1, values)  # Without nsyns, an edge is one synapse.
    # Only a simulator can apply a function, or tell which of its models are inhibitory.
    models = {row["dynamics_params"] for row in types if "dynamics_params" in row}
    lacks_signs = weights.min() >= 0 and (len(models) > 1 or "inh" in str(models).lower())
    unread = {row.get("weight_function", "wmax") for row in types} - {"wmax"}
    if job.weight is None and (unread := unread or (models if lacks_signs else set())):
        cause = f"a simulator gets its weights or their signs from {columns.listed(sorted(unread))}"
        raise Refusal(f"{cause}. Pass weight={product!r} for the stored values.")
    numbers.check_weights(weights, job, lambda i: f"the weight of edge {i} of {shown(own)}")
    return numbers.Numbers(weights, {}, {})


def _owner(dataset: Any) -> str:
    if "node_population" not in dataset.attrs:
        raise Refusal(f"{dataset.name} lacks the attribute node_population. Add it.")
    name = np.asarray(dataset.attrs["node_population"]).item()
    return name.decode() if isinstance(name, bytes) else name


def read(path: PathLike, job: Job) -> Connectome:
    job.set_format("SONATA", "weight", "edge_types", "population", "columns")
    beside = Path(path).with_name("edge_types".join(Path(path).stem.rsplit("edges", 1)) + ".csv")
    source = job.edge_types or (beside if "edges" in Path(path).stem and beside.is_file() else None)
    table, batches = _table(source, job) if source else [], []
    job.how["edge_types"] = source and str(source)
    with as_damage("the HDF5 file"), CheckedFile(path) as raw, require("h5py").File(raw) as file:
        if not (every := list(file.get("edges", ()))):
            raise Refusal("it is an HDF5 file without SONATA's group /edges. Name the edge file.")
        if job.population not in (None, *every):
            raise Refusal(f"population= must be one of {columns.listed(every)}.")
        chosen = [file["edges"][name] for name in every if job.population in (None, name)]
        pairs = [(each["source_node_id"], each["target_node_id"]) for each in chosen]
        check_size(edges=sum(sources.size for sources, _ in pairs))
        owners = sorted({_owner(ids) for pair in pairs for ids in pair})
        for population, pair in zip(chosen, pairs, strict=True):
            count = pair[0].size
            ends = [pa.array(_vector(x, count) + _IDS * owners.index(_owner(x))) for x in pair]
            if count:
                own = edges.batch(ends, _weights(population, table, job), range(count))
                extras = [_extra(population, name, table, job) for name in job.extras]
                batches.append(own._replace(extras=extras))
    found = edges.Edges(batches, job, "edge").connectome()
    return found._replace(names=[f"{owners[n // _IDS]}:{n % _IDS}" for n in map(int, found.names)])
