"""A table's labels: whether its rows are presynaptic, and which column belongs to which row."""

import collections
import re

from ranvier._io.connectomes.job import Job
from ranvier._io.errors import Refusal, shown, unclear

_AROUND = r"(?:\w*(?:id|type|cell|neuron))?{}(?:syn\w*|id|type|cells?|neurons?)?"
_PRE = _AROUND.format("pre") + "|sources?|src|from|send(?:er|ing)s?|upstream"
_POST = _AROUND.format("post") + r"|targets?|dst|dest\w*|to|receiv\w+|downstream"
_POST_FIRST = re.compile(r"(?i)^post\w*\W*$|\bpost\w*\W+(?:(?:x|by)\W+)?pre")  # As in W[post, pre].


def roles(text: str, axis: str = "") -> list[tuple[str, str]]:
    """Such as ("row", "post") for "rows are targets". `axis` is the one that `text` stands at."""
    text = text.replace("↓", " row ").replace("→", " column ") if "↓" in text else text
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text[:500])]
    axes = [word[:3] for word in words if re.fullmatch("rows?|col(?:umn)?s?", word)]
    ends = [word for word in words if re.fullmatch(f"{_PRE}|{_POST}", word)]
    ends = ["pre" if re.fullmatch(_PRE, word) else "post" for word in ends]
    if len(axes) != len(ends):
        axes = [axis or "row"] if axis or _POST_FIRST.search(text[:500]) else []
    return list(zip(axes, ends, strict=False))


def loose(label: str) -> str:
    """What is left of a label after R, MATLAB or a spreadsheet has rewritten it."""
    return re.sub(r"^[xv]?0*(?=\d)", "", re.sub(r"(?<=\d)\.0+$|[\W_]", "", label.casefold()))


def _rewritten(label: str) -> tuple[str, ...]:
    """As R names a data frame's column, and a matrix's with this number; and as pandas' float."""
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", label) else "X"
    return prefix + re.sub(r"[^\w.]", ".", label), f"V{label}", f"{label}.0"


def are_defaults(labels: list[str]) -> bool:
    """Those that pandas and R give when they know none."""
    forms = ("", 0), ("V", 1), ("X", 1)
    return any(labels == [f"{x}{first + i}" for i in range(len(labels))] for x, first in forms)


def matched(sources: list[str], targets: list[str], job: Job) -> list[str]:
    """The rows' labels and then the columns', with one spelling for each neuron."""
    if job.merge_names is False:
        return sources + targets
    rows, columns = set(sources), set(targets)
    twins, originals = collections.defaultdict(list), {}
    for label in rows - columns:
        twins[loose(label)].append(label)
    for label in sorted(columns - rows):
        if len(own := twins[loose(label)]) == 1 and own[0] in _rewritten(label):
            originals[own[0]] = label
        elif len(own) == 1 and (label in _rewritten(own[0]) or job.merge_names):
            originals[label] = own[0]
        elif own:
            doubt = f"the column {shown(label)} may be the row {shown(min(own))}"
            raise unclear(doubt, "merge_names=True", "merge_names=False")
    if len(sources) == len(targets) > 1 and rows.isdisjoint(columns) and not originals:
        own, others = (targets, sources) if are_defaults(sources) else (sources, targets)
        if are_defaults(others) and job.merge_names:
            return own + own
        if are_defaults(others):
            doubt = f"the label {shown(others[0])} may stand for {shown(own[0])}, and so on"
            raise unclear(doubt, "merge_names=True", "merge_names=False")
    if originals or any(label[:1].isdigit() for label in rows - columns):
        unpaired = sorted(columns - rows - {*originals, *originals.values()})
        for label in filter(re.compile(r"X\d|.*\." if originals else r"X\d").match, unpaired):
            remedy = "Use check.names=FALSE there. Pass merge_names=False to keep it as it is."
            raise Refusal(f"R may have rewritten the label {shown(label)}. {remedy}")
    return [originals.get(label, label) for label in sources + targets]
