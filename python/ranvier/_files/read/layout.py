"""What the first lines of a table tell: its separator, its header, and whether it lists edges."""

import collections
import csv
import itertools
import re
from typing import NamedTuple

from ranvier._files.errors import Refusal, shown
from ranvier._files.read import columns
from ranvier._files.read.job import Job
from ranvier._files.read.numbers import is_number
from ranvier._files.read.rows import COMMENT_MARKS, SPACES, Grid, single_spaced

_SEPARATORS = "\t;|, "  # In order of preference.
_MAX_TITLE_LINES = 50
_PLAIN_COMMENT = re.compile(r'(?:"?[#%]+|//)(?:\s|$)|```')


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its width without empty cells at the end."""
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)

    @property
    def is_marked(self) -> bool:
        return self.text.lstrip().startswith(COMMENT_MARKS) or self.text.startswith('"# ')

    def __str__(self) -> str:
        return f"line {self.line}: {shown(self.text)}"


class Layout(NamedTuple):
    grid: Grid
    header: Row | None
    choice: columns.Choice | None  # None for an adjacency table.
    used: int  # The columns from this one on must be empty.


def is_plain_comment(text: str) -> bool:
    return bool(_PLAIN_COMMENT.match(text.lstrip()))


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = re.sub(r"(?<=\S) #( .*)?$", "", single_spaced(f"{text}\n".encode()).decode()[:-1])
    else:
        text = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text)
    try:
        cells = next(
            csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True), []
        )
    except csv.Error:  # Quotes out of place, or one enormous cell: this is not the separator.
        cells = [text]
    return [cell.strip(SPACES) for cell in cells]


def _usual_width(rows: list[Row]) -> int:
    """Of two that are as common, the wider."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _data(rows: list[Row]) -> list[Row]:
    """Lines that start like comments count only if they start like `#3`, or nothing else does."""
    rows = [row for row in rows if not is_plain_comment(row.text)]
    return [row for row in rows if not row.is_marked or re.match(r"#\d", row.text)] or rows


def _is_numeric(rows: list[Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]
    return 2 * sum(is_number(cell.partition(" #")[0]) for cell in cells) >= max(len(cells), 1)


def _has_a_number(rows: list[Row], column: int) -> bool:
    """Also among missing values, or before a unit."""
    cells = [row.cells[column] for row in rows if column < len(row.cells)]
    return any(is_number(cell.partition(" ")[0]) for cell in cells)


def _counts_rows(rows: list[Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return any(firsts == [str(start + i) for i in range(len(rows))] for start in (0, 1))


def _recurs(row: Row, others: list[Row]) -> bool:
    """Whether one of the first two cells is such a cell of another row too."""
    return bool({*row.cells[:2]} & {cell for other in others for cell in other.cells[:2]} - {""})


def _adjacency(separator: str, header: Row, below: list[Row], is_sure: bool) -> Layout | None:
    """Unless the labels of the rows and the columns agree, it takes an empty corner."""
    width, cells = _usual_width(below), header.cells
    if len(cells) == width - 1 and cells[0]:  # R leaves the corner out, and spaces cannot show it.
        cells = ["", *cells]
    if width < 2 or len(cells) < 2 or is_number(cells[0]) or any(cells[width:]):
        return None
    firsts, labels = {row.cells[0] for row in below}, set(cells[1:]) - {""}
    if is_sure:
        fits = 2 * len(firsts & labels) > min(len(firsts), len(labels))
        # An edge list names a neuron in many rows, and its weights are no labels.
        fits &= 2 * len(firsts) > len(below) and cells[0] not in firsts
        fits &= len(labels) > 1 or not header.cells[0]
        fits &= cells is header.cells or not is_number(cells[1]) or firsts == labels
    else:
        fits = not header.cells[0] and not _counts_rows(below) and len(labels) > 0
    values = [cell for row in below[:20] for cell in row.cells[1:200] if cell]
    if not fits or 4 * sum(map(is_number, values)) < 3 * len(values):
        return None
    may_be_edge = cells[0] and header.filled == 3 and is_number(cells[2])
    if may_be_edge and (firsts != labels or not all(map(is_number, values))):
        return None
    return Layout(
        Grid(separator, width, header.line + 1), header._replace(cells=cells), None, width
    )


def _headed(separator: str, header: Row, above: list[Row], below: list[Row], job: Job) -> Layout:
    cells = header.cells
    below = [row for row in below if len(row.cells) >= min(header.filled, 2)] or below
    width = _usual_width(below) or len(cells)
    if width == len(cells) + 1 and below[0].text.startswith('"') and _counts_rows(below):
        cells = ["", *cells]  # R's row names.
    elif width < header.filled or any(len(row.cells) == len(cells) for row in below[:1]):
        width = len(cells)
    cells = cells[:width]
    choice = columns.choose(cells, job, lambda i: _has_a_number(below, i), f"line {header.line}: ")
    for row in above:
        if len(row.cells) == width and row.cells[choice.pre] and row.cells[choice.post]:
            has_weight = choice.weight is not None and is_number(row.cells[choice.weight])
            if not row.is_marked and (has_weight or _recurs(row, below)):
                raise Refusal(f"{row} is an edge above the header. Move line {header.line} up.")
    grid = Grid(separator, width, header.line + 1, choice.weight)
    return Layout(grid, header._replace(cells=cells), choice, len(cells))


def _find_header(tables: dict[str, list[Row]], job: Job) -> Layout | None:
    """The first line with the labels of the rows below it, or with the usual or the given names."""
    candidates = []
    for preference, (separator, rows) in enumerate(tables.items()):
        last = next(iter(_data(rows)[_MAX_TITLE_LINES:]), rows[-1]).line
        candidates += [
            (row.line, preference, separator, i) for i, row in enumerate(rows) if row.line <= last
        ]
    misfit = None
    for _, _, separator, i in sorted(candidates):
        rows = tables[separator]
        row, above, below = rows[i], rows[:i], _data(rows[i + 1 :])
        if not job.names_columns and below and not is_plain_comment(row.text):
            table = _adjacency(separator, row, below, is_sure=True)
            if table and not any(
                _is_numeric([other], table.grid.width - 1)
                for other in _data(above)
                if len(other.cells) == table.grid.width
            ):
                return table
        if row.is_marked:
            bare = row.text.lstrip().lstrip("#%/").lstrip()
            if any(not other.is_marked and columns.is_header(other.cells, job) for other in below):
                continue
            row = row._replace(cells=_cells(bare, separator))
        if row.cells and columns.is_header(row.cells, job):
            width = _usual_width(below)
            # A title may speak of source and target too, but its words do not match the columns.
            fits = row.filled <= width <= len(row.cells) + (separator != " " or _counts_rows(below))
            if fits and not any(columns.is_header(other.cells, job) for other in below[:1]):
                return _headed(separator, row, above, below, job)
            if not row.is_marked and (separator != " " or row.filled <= 3 or not below):
                misfit = separator, row, above, below
    return _headed(*misfit, job) if misfit else None


def _separator(tables: dict[str, list[Row]]) -> str:
    def agreeing(separator: str) -> int:
        rows = _data(tables[separator])
        width = _usual_width([row for row in rows if len(row.cells) > 1])
        return sum(len(row.cells) == width for row in rows)

    best = max(tables, key=agreeing)
    if not agreeing(best):
        raise Refusal(
            f"{_data(tables[best])[0]} has no comma, semicolon, tab or space between cells."
        )
    if best in ",\t" and " " in tables and agreeing(" ") == agreeing(best):
        # `a b 1,5` and `a b<tab>1` have three cells, and `cell 1,cell 2` has two.
        spaced, others = _data(tables[" "]), _data(tables[best])
        is_clean = all("," not in cell or is_number(cell) for row in spaced for cell in row.cells)
        if is_clean and (_usual_width(spaced), _usual_width(others)) == (3, 2):
            return " " if _is_numeric(spaced, 2) else best
    return best


def _is_heading(first: Row, below: list[Row], weight: int | None, job: Job) -> bool:
    """Whether a row that has no usual pair of names is a header all the same."""
    if any(isinstance(given, str) for given in (job.pre, job.post, job.weight)):
        return True
    if _recurs(first, below):
        return False
    if weight is not None and weight < len(first.cells):
        return not is_number(first.cells[weight].partition(" #")[0]) and _is_numeric(below, weight)
    usual = set().union(*columns.USUAL.values())
    return any(
        columns.key(cell) in usual
        or (not is_number(cell) and below and all(is_number(row.cells[i]) for row in below))
        for i, cell in enumerate(first.cells)
        if cell
    )


def _positions(first: Row, rows: list[Row], filled: int, job: Job) -> Job:
    """The job, with the columns that a file without a header has unless it is told otherwise."""
    is_told = job.pre is not None and job.post is not None
    others = [i for i in range(filled) if i not in ((job.pre, job.post) if is_told else (0, 1))]
    numeric = [i for i in others if _is_numeric(rows, i)]
    fractions = any(
        re.fullmatch(r"-?\d+[.,]\d*[1-9]", cell) for row in rows for cell in row.cells[:2]
    )
    is_clear = job.weight is not None or not others or numeric == others[:1]
    if not is_told and (job.pre is not None or job.post is not None or fractions):
        is_clear = False
    if not is_clear:
        raise Refusal(
            f"{first} is no header, and its {filled} columns are not clearly pre, post and weight. "
            "Pass their positions, such as pre=0, post=1, weight=2 (or False). An adjacency table "
            "needs the neurons' names in its first row and column."
        )
    weight = job.weight if job.weight is not None else others[0] if others else False
    ends = (job.pre, job.post) if is_told else (0, 1)
    return Job(*ends, weight, job.decimal, job.advance, job.dtype, job.how, job.doubts)


def _other_reading(rows: list[Row], filled: int) -> str | None:
    """What else a table of numbers without a header may be."""
    if not all(is_number(cell) for row in rows for cell in row.cells[:filled]):
        return None
    if len(rows) == filled:
        return "An adjacency table needs names."
    if filled == 3 and len(rows) > 3 and _counts_rows(rows):
        seconds, thirds = ({row.cells[i] for row in rows} for i in (1, 2))
        if len(seconds & thirds) > 1:
            return "If its first column only numbers the rows, delete that."
    return None


def _without_usual_header(separator: str, table: list[Row], job: Job) -> Layout:
    rows = _data(table)
    width = _usual_width([row for row in rows if len(row.cells) > 1])
    full = [row for row in rows if len(row.cells) == width]
    full = [row for row in full if row.filled > 1] or full
    gaps = [b.line - a.line for a, b in itertools.pairwise(table) if a.line >= full[0].line][:2]
    is_set_apart = len(full) > 2 and gaps[0] > gaps[1] == 1 and width == 2
    first = full[is_set_apart and not _recurs(full[0], full[1:])]
    below = [row for row in full if row.line > first.line and row.filled > 1]
    if not job.names_columns and below and (found := _adjacency(separator, first, below, False)):
        return found
    for row in (row for row in rows if row.line < first.line):
        if _recurs(row, [first, *below]) or all(is_number(cell) for cell in row.cells if cell):
            raise Refusal(f"{row} has {row.filled} cells, and the other rows have {first.filled}.")
        job.doubts.append(f"{row} was skipped as a title. Start it with '# ' to confirm that.")
    filled = max(row.filled for row in [first, *below])
    weight = job.weight if type(job.weight) is int else None
    if job.weight is None and job.pre is None and filled > 2:
        weight = next((i for i in range(2, filled) if _is_numeric(below, i)), None)
    if _is_heading(first, below, weight, job) or not first.cells[0]:
        try:
            return _headed(separator, first, [], below, job)
        except Refusal as refusal:
            if job.names_columns or sum(_is_numeric(below, i) for i in range(filled)) < filled - 1:
                raise
            hint = "If it is an adjacency table, put the names first, and empty its first cell."
            raise Refusal(f"{refusal} {hint}") from None
    told = _positions(first, [first, *below], filled, job)
    choice = columns.choose([str(i) for i in range(width)], told, lambda _: False)
    job.how["columns"] = choice._asdict()
    if job.pre is None and (other := _other_reading([first, *below], filled)):
        job.doubts.append(f"it was read as an edge list. {other} Pass pre=0, post=1 to confirm it.")
    titles = [row.line for row in rows if row.line < first.line]
    comments = [row.line for row in table if row.line < first.line and is_plain_comment(row.text)]
    grid = Grid(separator, width, max(titles + comments, default=0) + 1, choice.weight)
    return Layout(grid, None, choice, width if job.names_columns else filled)


def find(lines: list[tuple[int, str]], job: Job) -> Layout:
    """`lines` are the first that are not blank, with their numbers."""
    separators = _SEPARATORS
    if lines and (told := re.fullmatch(r'"?sep=([\t;|, ])"?[\t;|, ]*', lines[0][1])):  # Excel's.
        separators, lines = (
            told[1],
            [(number, f"# {text}") for number, text in lines[:1]] + lines[1:],
        )
    lines = [line for line in lines if line[1].strip(f'{SPACES}{_SEPARATORS}"')]
    if not lines:
        raise Refusal("it is empty.")
    if re.match(r'<[!?a-zA-Z].*>|[\[{]\s*(?:$|[\[{]|"\w+" *:)', lines[0][1].lstrip()):
        raise Refusal("it is HTML, XML or JSON, not a table. Did a download fail?")
    tables = {
        separator: [Row(number, text, _cells(text, separator)) for number, text in lines]
        for separator in separators
        if separator == " " or len(separators) == 1 or any(separator in text for _, text in lines)
    }
    if not _data(next(iter(tables.values()))):
        raise Refusal("it has comments, but no edges.")
    if layout := _find_header(tables, job):
        return layout
    separator = _separator(tables)
    return _without_usual_header(separator, tables[separator], job)
