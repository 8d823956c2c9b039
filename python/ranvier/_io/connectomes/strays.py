"""Lines that have the form of an edge, but may be a comment, a title, the sizes or a footnote."""

import re

import numpy as np
import pyarrow.compute as pc

from ranvier._io.connectomes.edges import Edges
from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.rows import COMMENT_MARKS, unclear_comment
from ranvier._io.connectomes.table_form import TableForm
from ranvier._io.errors import Refusal, shown, unclear

_RUNS = {"[0-9]+": "0", "[A-Z]+": "A", "[a-z]+": "a", "[^0-9A-Za-z]+": "-"}
_OF_TITLES = re.compile(
    r"(?i).*:|connect\w+|wiring|edges|edge_?list|synapses|network|circuit|graph|table|data|list"
    r"|inputs|outputs|partners|targets|neurons"
)
_OF_HEADERS = re.compile(r"(?i)neuron|cell|node|body|name|id\b|pre|post|source|target")


def _lone_names(listed: Edges, edge: int) -> list[int]:
    """Those of this edge that no other has."""
    own = listed.ends[:, edge]
    return [name for name in own if np.count_nonzero(listed.ends == name) == (own == name).sum()]


def _odd_name(listed: Edges, lone: list[int]) -> str | None:
    """A word of titles, or a name whose runs of digits and letters no other name has."""
    if not lone:
        return None
    forms = listed.names
    for run, letter in _RUNS.items():
        forms = pc.replace_substring_regex(forms, run, letter)
    is_usual = pc.is_in(forms.take(lone), forms.take(np.delete(np.arange(len(forms)), lone)))
    names = zip(listed.names.take(lone).to_pylist(), is_usual.to_pylist(), strict=True)
    return next((name for name, usual in names if _OF_TITLES.fullmatch(name) or not usual), None)


def _check_first(listed: Edges, has_weights: bool, job: Job) -> None:
    lone, names = _lone_names(listed, 0), listed.names.take(listed.ends[:, 0]).to_pylist()
    odd, is_apart = bool(_odd_name(listed, lone)), len(lone) == 2
    if job.pre is not None:
        is_title = any(map(_OF_TITLES.fullmatch, " ".join(names).split()))
        is_unclear = odd and is_apart and (is_title or all(map(_OF_HEADERS.search, names)))
    elif all(re.fullmatch("[0-9]{1,10}", name) for name in names):
        # Sizes have room for the other lines' neurons, and may count those lines.
        (m, n), neurons = map(int, names), len(listed.names) - len({*lone})
        counts_edges = (listed.weights[0] if has_weights else n) == len(listed.weights) - 1
        is_square = m == n == neurons and not has_weights
        room = max(m, n) if has_weights else m
        is_unclear = odd or (room >= neurons and (counts_edges or is_apart or is_square))
    else:
        is_unclear = odd or is_apart
    if is_unclear:
        line = listed.places[0]
        doubt = f"line {line}: {shown(' '.join(names))} may be a title, a header or the sizes"
        raise unclear(doubt, f"skip={line}", f"pre=0, post=1, skip={line - 1}")


def _check_comments(listed: Edges, first_side: int | None) -> None:
    """A line such as `#3,a,1` is an edge if `#3` is a name, or names like it are and `3` is not."""
    marked, texts = np.searchsorted(listed.places, listed.marked), listed.names.to_pylist()
    sure = np.delete(listed.ends, marked, 1), listed.ends[1 - (first_side or 0), marked]
    known = {texts[name] for name in np.union1d(*sure)}
    uses_marks = any(name.startswith(COMMENT_MARKS) for name in known)
    for edge in marked:
        text = texts[listed.ends[first_side or 0, edge]]
        is_name = text in known or (uses_marks and text.lstrip("#%/") not in known)
        if first_side is None or not is_name:
            raise unclear_comment(f"line {listed.places[edge]}", text)


def check(listed: Edges, found: TableForm, job: Job) -> None:
    assert found.choice is not None
    columns, count = found.choice[:2], len(listed.weights)
    if found.header:
        headings = [pc.index(listed.names, found.header.cells[i]).as_py() for i in columns]
        if min(headings) >= 0 and (again := np.equal(listed.ends.T, headings).all(1)).any():
            raise Refusal(f"line {listed.places[again.argmax()]} repeats the header. Delete it.")
    if listed.marked and job.comments is None:
        _check_comments(listed, columns.index(0) if 0 in columns else None)
    if not found.header and count > 1 and (job.pre is None or job.skip is None):
        _check_first(listed, found.choice.weight is not None, job)
    if count > 2 and type(job.pre) is not int and not listed.is_total[listed.ends[:, -1]].any():
        lone = _lone_names(listed, -1)
        if len(lone) == 2 and (name := _odd_name(listed, lone)):
            doubt = f"line {listed.places[-1]} may be a footnote, with its {shown(name)}"
            raise Refusal(f"{doubt}. Delete it. Pass pre= and post= by position if it is an edge.")
