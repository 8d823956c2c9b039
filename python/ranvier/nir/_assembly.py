"""From what a user or a file gives, to one flat graph whose shapes agree."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ranvier._io.errors import shown
from ranvier._matrices.base import DataRepresentation
from ranvier.models._part import Part
from ranvier.models._stdp import _STDP
from ranvier.nir import _wiring
from ranvier.nir._nodes import Dims, Input, Linear, Node, Output, elementwise
from ranvier.nir._translation import from_nir
from ranvier.nir._wiring import Edge, Source


class Stage(NamedTuple):
    """A node's place in a step. The shapes are those of one trial."""

    name: str
    sources: tuple[Source, ...]
    input_shape: Dims
    output_shape: Dims


@contextlib.contextmanager
def at_node(name: str) -> Iterator[None]:
    """Puts the node's name before the cause of an error."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"node {shown(name)}: {error}") from None


def named(part: Any, name: str) -> Any:
    """A copy whose checks name the node, also those that fail only when a program runs."""
    part = copy.copy(part)
    vars(part)["_named"] = lambda field: f"node {shown(name)}: {field}"
    return part


def is_graph(item: Any) -> bool:
    """Whether it is a `Network` or a `nir.NIRGraph`."""
    return hasattr(item, "nodes") and hasattr(item, "edges")


def is_matrix(item: Any) -> bool:
    return isinstance(item, DataRepresentation | np.ndarray | jax.Array)


def _converted(item: Any, dt: float, surrogate: Any) -> Part | None:
    """None for a node that only passes on its input."""
    if is_matrix(item):
        return Linear(dt, item)
    if hasattr(item, "input_type") and not isinstance(item, Part):
        return None if type(item).__name__ == "Identity" else from_nir(item, dt, surrogate)
    if not isinstance(item, Part) or isinstance(item, _STDP):
        raise TypeError(
            f"it is a {type(item).__name__}; expected a matrix, neurons or synapses of "
            "ranvier.models, a node of the package nir, or a Network."
        )
    if item.dt != dt:
        raise ValueError(f"its dt is {item.dt}, but the network's is {dt}. Give all the same.")
    if getattr(item, "reversal", None) is not None:
        raise ValueError("an edge cannot bring a conductance its voltage. Leave out reversal=.")
    if isinstance(getattr(item, "tau_syn", None), tuple):
        raise ValueError("a node has one input, so tau_syn cannot be a tuple. Give it one.")
    return item


def flattened(
    items: Mapping[str, Any], edges: Iterable[Edge], dt: float, surrogate: Any, prefix: str = ""
) -> tuple[dict[str, Part | None], list[Edge]]:
    """The nodes and edges, among them those of subgraphs, under names such as "outer.inner"."""
    parts: dict[str, Part | None] = {}
    flat: list[Edge] = []
    ports: dict[tuple[str, type], list[str]] = {}
    for name, item in items.items():
        if not isinstance(name, str) or name in ("", ".") or {*name} & {*"/\0"}:
            raise ValueError(f"a node is named {shown(name)}; expected text without a slash.")
        if is_graph(item):
            new, inner = flattened(item.nodes, item.edges, dt, surrogate, f"{prefix}{name}.")
            for kind in (Input, Output):
                ports[name, kind] = [key for key, part in new.items() if type(part) is kind]
                new |= dict.fromkeys(ports[name, kind])
            flat += inner
        else:
            with at_node(prefix + name):
                new = {prefix + name: _converted(item, dt, surrogate)}
        if twice := sorted(new.keys() & parts.keys()):
            raise ValueError(f"two nodes are named {shown(twice[0])}. Rename one.")
        parts |= new

    def end(name: str, kind: type) -> str:
        if len(found := ports.get((name, kind), [f"{prefix}{name}"])) != 1:
            raise ValueError(
                f"the subgraph {shown(prefix + name)} has {len(found)} {kind.__name__} nodes. "
                f"Let the edge name one, as in {shown(f'{name}.{kind.__name__.lower()}')}."
            )
        if found[0] not in parts:
            raise ValueError(f"an edge names {shown(found[0])}, which is no node.")
        return found[0]

    flat += [(end(a, Output), end(b, Input)) for a, b in edges]
    _wiring.check_size(len(parts), len(flat))
    return parts, flat


def planned(parts: Mapping[str, Part], edges: Mapping[Edge, int]) -> tuple[Stage, ...]:
    for kind in (Input, Output):
        if not any(type(part) is kind for part in parts.values()):
            raise ValueError(f"the graph has no {kind.__name__} node. Add one.")
    inputs = {name: part.shape for name, part in parts.items() if type(part) is Input}
    stages: dict[str, Stage] = {}
    for name, sources in _wiring.ordered(parts, edges, inputs).items():
        part, now = parts[name], (x.name for x in sources if not x.closes_cycle)
        shape = inputs.get(name) or stages[next(now)].output_shape
        with at_node(name):
            new = part.output_shape(shape) if isinstance(part, Node) else elementwise(part, shape)
        stages[name] = Stage(name, sources, shape, new)
    for a, b in edges:
        if (sent := stages[a].output_shape) != (taken := stages[b].input_shape):
            raise ValueError(f"{shown(a)} sends the shape {sent} to {shown(b)}, which has {taken}.")
    return tuple(stages.values())
