"""The edges of a graph: where they lead, which close a cycle, and the order of a step."""

import collections
import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ranvier._io.errors import shown

MAX_NODES, MAX_EDGES = 4096, 65536
Edge = tuple[str, str]


class Source(NamedTuple):
    """An edge into a node, which is there `copies` times."""

    name: str
    copies: int
    closes_cycle: bool


def check_size(nodes: int, edges: int) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise ValueError(f"the graph has over {MAX_NODES:,} nodes or {MAX_EDGES:,} edges.")


def bypassed(edges: Iterable[Edge], identities: Iterable[str]) -> collections.Counter[Edge]:
    """The edges, led past the nodes that only pass on their input."""
    counts = collections.Counter(edges)
    for name in identities:
        if (name, name) in counts:
            raise ValueError(f"{shown(name)} is in a cycle that computes nothing. Remove it.")
        before = {a: counts.pop((a, b)) for a, b in list(counts) if b == name}
        after = {b: counts.pop((a, b)) for a, b in list(counts) if a == name}
        if after and not before:
            raise ValueError(f"no edge leads to {shown(name)}. Add one, or remove the node.")
        check_size(0, counts.total() + sum(before.values()) * sum(after.values()))
        counts.update({(a, b): m * n for a, m in before.items() for b, n in after.items()})
    return counts


def ordered(
    names: Iterable[str], edges: Mapping[Edge, int], inputs: Iterable[str]
) -> dict[str, tuple[Source, ...]]:
    """Each node's sources, with the nodes in the order of a step.

    A cycle is closed by its edge into the node that is nearest to an input, or by each such edge
    if there is a tie. So neither names nor the order of a file have a say.
    """
    after: dict[str, list[str]] = {name: [] for name in sorted(names)}
    for a, b in edges:
        after[a].append(b)

    def distances(starts: Iterable[str], among: Iterable[str]) -> dict[str, int]:
        found, allowed = dict.fromkeys(starts, 0), set(among)
        for a in (queue := list(found)):
            queue += (new := [b for b in after[a] if b in allowed and b not in found])
            found.update(dict.fromkeys(new, found[a] + 1))
        return found

    depth = distances(inputs, after)
    if lost := [name for name in after if name not in depth]:
        raise ValueError(f"no input reaches {shown(lost[0])}. Add an edge, or remove the node.")
    downstream = {
        b: set(distances([b], (name for name in after if depth[name] >= depth[b])))
        for b in {b for a, b in edges if depth[a] >= depth[b]}
    }
    sources: dict[str, list[Source]] = {name: [] for name in after}
    for a, b in sorted(edges):
        sources[b].append(Source(a, edges[a, b], a in downstream.get(b, ())))
    needs = {b: [x.name for x in each if not x.closes_cycle] for b, each in sources.items()}
    return {b: tuple(sources[b]) for b in graphlib.TopologicalSorter(needs).static_order()}
