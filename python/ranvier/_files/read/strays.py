"""Lines that have the form of an edge, but may be a title, a header, the sizes or a footnote."""

import re

import numpy as np

from ranvier._files.errors import shown
from ranvier._files.read.edges import Edges
from ranvier._files.read.rows import matches

_RUNS = ("[0-9]+", "[A-Z]+", "[a-z]+", "[^0-9A-Za-z]+")
_RUN = re.compile("|".join(f"({run})" for run in _RUNS))
_MAX_RUNS = 50
_REMEDY = "If it is none, start it with '# '. If it is one, pass pre= and post= to confirm that."


def _lone_names(listed: Edges, edge: int) -> list[int]:
    """Those of this edge that no other has."""
    return [listed.ends[side, edge] for side in (0, 1) if listed.is_alone(edge, [side])]


def _odd_name(listed: Edges, lone: list[int]) -> str | None:
    """A label such as `Nodes:`, or one whose runs of digits and letters no other name has."""
    for name in (listed.names[at].as_py() for at in lone):
        runs = [_RUNS[(run.lastindex or 0) - 1] for run in _RUN.finditer(name)]
        form = "^" + "".join(runs[:_MAX_RUNS]) + "$" * (len(runs) <= _MAX_RUNS)
        if name.endswith(":") or not np.delete(matches(listed.names, form), lone).any():
            return name
    return None


def _gives_sizes(listed: Edges, others: int, has_weights: bool) -> bool:
    """Whether the first line has room for the `others` neurons, and counts the other lines."""
    names = [listed.names[at].as_py() for at in listed.ends[:, 0]]
    if not all(re.fullmatch("[0-9]{1,10}", name) for name in names):
        return False
    sides = list(map(int, names))
    count = listed.weights[0] if has_weights else sides.pop()
    return count == len(listed.weights) - 1 and max(sides) >= others


def _about_first(listed: Edges, has_weights: bool) -> str | None:
    lone = _lone_names(listed, 0)
    if _gives_sizes(listed, len(listed.names) - len({*lone}), has_weights):
        return "it may count the neurons and the edges"
    if len(lone) == 2:
        return "its names occur nowhere else, as in a title or a header"
    name = _odd_name(listed, lone)
    return name and f"{shown(name)} is like no other name, as in a title"


def _about_last(listed: Edges) -> str | None:
    lone = _lone_names(listed, -1)
    name = _odd_name(listed, lone) if len(lone) == 2 else None
    return name and f"{shown(name)} is like no other name, as in a footnote"


def doubts(listed: Edges, has_header: bool, has_weights: bool) -> list[str]:
    if (last := len(listed.weights) - 1) == 0:
        return []
    first = None if has_header else _about_first(listed, has_weights)
    return [
        f"{listed.where(edge)} was read as an edge, though {reason}. {_REMEDY}"
        for edge, reason in [(0, first), (last, _about_last(listed) if last > 1 else None)]
        if reason
    ]
