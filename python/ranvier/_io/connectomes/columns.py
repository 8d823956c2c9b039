"""Which columns of an edge list are pre, post and weight."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ranvier._io.connectomes.job import Column, Job
from ranvier._io.errors import Refusal, shown

# As `key` leaves them.
_PRE = ["pre", "preid", "prerootid", "preptrootid", "bodyidpre", "presynaptic", "presynapticid"]
_PAIRS = {name: name.replace("pre", "post") for name in _PRE}
_PAIRS |= {f"source{end}": f"target{end}" for end in ("", "id")}
_PAIRS |= {"from": "to", "fromnodeid": "tonodeid", "src": "dst"}
_WEIGHTS = {"weight", "weights", "syncount", "synapses"}
USUAL = {"pre": set(_PAIRS), "post": set(_PAIRS.values()), "weight": _WEIGHTS}
# They count where none of the others is found.
_RARER = {"pre": {"sourcenodeid"}, "post": {"targetnodeid"}, "weight": {"synweight", "nsyns"}}
_RARER["weight"] |= {"excitatoryxconnectivity"}  # Of the fly model of Shiu et al.


class Choice(NamedTuple):
    pre: int
    post: int
    weight: int | None


def key(heading: str | int) -> str:
    """In lower case, without punctuation or a unit in brackets."""
    return re.sub(r"\(.*\)$|\[.*\]$|[\W_]", "", str(heading)[:200].casefold())


def listed(headings: Sequence[Any]) -> str:
    more = f" and {len(headings) - 30} more" if len(headings) > 30 else ""
    return ", ".join(shown(heading, 40) for heading in headings[:30]) + more


def named(given: str | int, headings: Sequence[Any]) -> list[int]:
    """Those that a name or a position may mean."""
    if isinstance(given, int):
        return [given] if given < len(headings) else []
    exact = [i for i, heading in enumerate(headings) if heading.strip() == given.strip()]
    return exact or [i for i, h in enumerate(headings) if h.casefold() == given.casefold()]


def _candidates(role: str, given: Column, headings: Sequence[Any]) -> list[int]:
    if given is not None:
        return [] if given is False else named(given, headings)
    keys = [key(heading) for heading in headings]
    wanted = _RARER[role] if USUAL[role].isdisjoint(keys) else USUAL[role]
    return [i for i, name in enumerate(keys) if name in wanted]


def extra(headings: Sequence[Any], job: Job) -> list[int]:
    """Those that `columns=` names."""
    if job.extras and not all(isinstance(heading, str) for heading in headings):
        raise Refusal("it has no header, so columns= names nothing. Give it one.")
    found = [
        named(name, headings) or [i for i, x in enumerate(headings) if key(x) == key(name)]
        for name in job.extras
    ]
    for name, own in zip(job.extras, found, strict=True):
        if len(own) != 1:
            cause = f"{shown(name)} is {'more than once' if own else 'not'} among the columns"
            raise Refusal(f"{cause} {listed(headings)}. Correct columns=.")
    return [own[0] for own in found]


def is_header(cells: Sequence[str], job: Job) -> bool:
    asked = {"pre": job.pre, "post": job.post}.items()
    return all(_candidates(role, x if isinstance(x, str) else None, cells) for role, x in asked)


def choose(
    headings: Sequence[Any], job: Job, is_numeric: Callable[[int], bool], place: str = ""
) -> Choice:
    """`place` starts an error's message."""

    def refuse(cause: str, remedy: str) -> Refusal:
        return Refusal(f"{place}{cause} among the columns {listed(headings)}. {remedy}")

    asked = {"pre": job.pre, "post": job.post, "weight": job.weight}
    found = {role: _candidates(role, given, headings) for role, given in asked.items()}
    for role, given in asked.items():
        if not found[role] and given is not None and given is not False:
            raise refuse(f"{role}={given!r} is not", "Pass one's name, or its position from 0.")
    taken = {i for role, given in asked.items() if given is not None for i in found[role]}
    for role in (role for role, given in asked.items() if given is None):
        found[role] = [i for i in found[role] if i not in taken]
    keys = [key(heading) for heading in headings]
    pairs = [(i, j) for i in found["pre"] for j in found["post"] if _PAIRS.get(keys[i]) == keys[j]]
    if len(pairs) == 1:  # A lone `source` beside `pre` and `post` is something else.
        found["pre"], found["post"] = ([i] for i in pairs[0])
    if unsettled := [role for role in ("pre", "post") if len(found[role]) != 1]:
        keywords = " and ".join(f"{role}=" for role in unsettled)
        matrix = " For a matrix, rows='pre'; and skip=1 if its rows have no labels." * bool(place)
        raise refuse("the edges' ends are not clear", f"Pass {keywords}.{matrix}")
    ends = found["pre"][0], found["post"][0]
    if job.pre is None and keys[ends[0]] in _RARER["pre"] and "population" in " ".join(keys):
        remedy = "Read the HDF5 file. Pass pre= and post= if no two neurons have one id."
        raise refuse("ids may repeat, since there are populations", remedy)
    weights = found["weight"]
    if is_unknown := not weights and job.weight is None:
        known = [*ends, *extra(headings, job)]
        weights = [
            i for i, name in enumerate(keys) if i not in known and (i or name) and is_numeric(i)
        ]
    if len(weights) > (not is_unknown):
        options = "any of " * (len(weights) > 1) + listed([headings[i] for i in weights])
        remedy = "Pass weight=, by name or position, or weight=False to count each row as 1."
        raise refuse(f"the weight may be {options}", remedy)
    if len({*ends, *weights}) < 2 + len(weights):
        raise refuse("pre, post and weight must differ", "Pass another.")
    chosen = [headings[i] for i in (*ends, *weights)]
    job.how["columns"] = dict(zip(Choice._fields, [*chosen, None], strict=False))
    return Choice(*ends, weights[0] if weights else None)
