"""Which columns of an edge list are pre, post and weight."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ranvier._files.errors import Refusal, shown
from ranvier._files.read.job import Column, Job

# As `key` leaves them.
_PAIRS = {
    "pre": "post",
    "source": "target",
    "prerootid": "postrootid",
    "bodyidpre": "bodyidpost",
    "preptrootid": "postptrootid",
    "preid": "postid",
    "presynaptic": "postsynaptic",
    "presynapticid": "postsynapticid",
    "sourceid": "targetid",
    "from": "to",
    "fromnodeid": "tonodeid",
    "src": "dst",
}
USUAL = {
    "pre": set(_PAIRS),
    "post": set(_PAIRS.values()),
    "weight": {"weight", "weights", "syncount", "synapses"},
}


class Choice(NamedTuple):
    pre: int
    post: int
    weight: int | None


def key(heading: str) -> str:
    """In lower case, without punctuation or a unit in brackets."""
    return re.sub(r"\(.*\)$|\[.*\]$|[\W_]", "", heading[:200].casefold())


def listed(headings: Sequence[str]) -> str:
    more = f" and {len(headings) - 30} more" if len(headings) > 30 else ""
    return ", ".join(shown(heading, 40) for heading in headings[:30]) + more


def _candidates(role: str, given: Column, headings: Sequence[str]) -> list[int]:
    if isinstance(given, str):
        exact = [i for i, heading in enumerate(headings) if heading == given.strip()]
        return exact or [i for i, h in enumerate(headings) if h.casefold() == given.casefold()]
    return [i for i, heading in enumerate(headings) if key(heading) in USUAL[role]]


def is_header(cells: Sequence[str], job: Job) -> bool:
    pre, post = _candidates("pre", job.pre, cells), _candidates("post", job.post, cells)
    return bool(pre and post)


def choose(
    headings: Sequence[str], job: Job, is_numeric: Callable[[int], bool], place: str = ""
) -> Choice:
    """`place` starts an error's message."""

    def refuse(cause: str, remedy: str) -> Refusal:
        return Refusal(f"{place}{cause} among the columns {listed(headings)}. {remedy}")

    found: dict[str, list[int]] = {}
    asked = {"pre": job.pre, "post": job.post, "weight": job.weight}
    for role, given in asked.items():
        if type(given) is int:
            found[role] = [given] if given < len(headings) else []
        else:
            found[role] = [] if given is False else _candidates(role, given, headings)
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
        raise refuse("the edges' ends are not clear", f"Pass {keywords}, by name or position.")
    ends = found["pre"][0], found["post"][0]
    weights = found["weight"]
    if is_unknown := not weights and job.weight is None:
        weights = [
            i for i, name in enumerate(keys) if i not in ends and (i or name) and is_numeric(i)
        ]
    if len(weights) > (not is_unknown):
        options = listed([headings[i] for i in weights])
        raise refuse(
            f"the weight may be {'any of ' * (len(weights) > 1)}{options}",
            "Pass weight=, by name or position, or weight=False to count each row as 1.",
        )
    if len({*ends, *weights}) < 2 + len(weights):
        raise refuse("pre, post and weight must differ", "Pass another.")
    choice = Choice(*ends, weights[0] if weights else None)
    job.how["columns"] = {
        role: None if i is None else headings[i] for role, i in choice._asdict().items()
    }
    return choice
