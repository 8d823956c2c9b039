"""What the first lines of a table tell: its separator, its header, and whether it lists edges."""

import collections
import csv
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from ranvier._io.connectomes import columns, labels
from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.numbers import is_number
from ranvier._io.connectomes.rows import COMMENT_MARKS, SPACES, Grid, single_spaced
from ranvier._io.errors import Refusal, shown, unclear

SEPARATORS = "\t;|, "  # In order of preference.
_MAX_TITLE_LINES = 50
is_plain_comment = re.compile(r'\s*(?:(?:"?[#%]+|//)(?:\s|$)|```)').match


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


class TableForm(NamedTuple):
    grid: Grid
    header: Row | None
    choice: columns.Choice | None  # None for a matrix.
    used: int  # The columns from this one on must be empty.
    above: Sequence[Row] = ()  # A matrix's titles and comments.


def split(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = re.sub(r"(?<=\S) #( .*)?$", "", single_spaced(f"{text}\n".encode()).decode()[:-1])
    else:
        text = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text)
    try:
        (cells,) = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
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


def _are_numbers(rows: list[Row]) -> bool:
    return all(is_number(cell) for row in rows for cell in row.cells[:200] if cell)


def _counts_rows(rows: list[Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return any(firsts == [str(start + i) for i in range(len(rows))] for start in (0, 1))


def _recurs(row: Row, others: list[Row]) -> bool:
    """Whether one of the first two cells is such a cell of another row too."""
    return bool({*row.cells[:2]} & {cell for other in others for cell in other.cells[:2]} - {""})


def _adjacency(separator: str, header: Row, below: list[Row], is_sure: bool) -> TableForm | None:
    """If `is_sure`, only a table whose rows and columns mostly have the same labels."""
    width, cells = _usual_width(below), header.cells
    if len(cells) == width - 1 and cells[0]:  # R leaves the corner out, and spaces cannot show it.
        cells = ["", *cells]
    if width < 2 or not any(cells[1:]) or is_number(cells[0]) or any(cells[width:]):
        return None
    firsts, others = {row.cells[0] for row in below}, set(cells[1:]) - {""}
    values = [cell for row in below[:20] for cell in row.cells[1:200] if cell not in ("", "NA")]
    fits = 4 * sum(map(is_number, values)) >= 3 * len(values)
    if is_sure and fits:
        key = str if cells[0] and is_number(cells[1]) else labels.loose  # It may be a row of data.
        shared = {*map(key, firsts)} & {key(label.removesuffix(".0")) for label in others}
        fits = 2 * max(len(shared), len(firsts & others)) > min(len(firsts), len(others))
        # An edge list names a neuron in many rows, and its weights are no labels.
        fits &= 2 * len(firsts) > len(below) and cells[0] not in firsts
        fits &= len(others) > 1 or not header.cells[0]
        fits &= cells is header.cells or not is_number(cells[1]) or firsts == others
    if cells[0] and header.filled == 3 and is_number(cells[2]):  # It may be an edge.
        fits &= firsts == others and all(map(is_number, values))
    if not fits:
        return None
    header, first = header._replace(cells=cells), below[0].cells[0]
    if below[0].filled == 1 and first not in others and labels.roles(first, "row"):
        header = Row(below[0].line, below[0].text, [first, *cells[1:]])  # pandas' second corner.
    return TableForm(Grid(separator, width, header.line + 1), header, None, width)


def _headed(separator: str, header: Row, above: list[Row], below: list[Row], job: Job) -> TableForm:
    cells = header.cells
    below = [row for row in below if len(row.cells) >= min(header.filled, 2)] or below
    width = _usual_width(below) or len(cells)
    if width == len(cells) + 1 and below[0].text.startswith('"') and _counts_rows(below):
        cells = ["", *cells]  # R's row names.
    elif width < header.filled or any(len(row.cells) == len(cells) for row in below[:1]):
        width = len(cells)
    cells = cells[:width]
    # A column of weights may have missing values, and units.
    numeric = {i for row in below for i, x in enumerate(row.cells) if is_number(x.split(" ")[0])}
    choice = columns.choose(cells, job, numeric.__contains__, f"line {header.line}: ")
    for row in above:
        if len(row.cells) == width and row.cells[choice.pre] and row.cells[choice.post]:
            has_weight = choice.weight is not None and is_number(row.cells[choice.weight])
            if not row.is_marked and (has_weight or _recurs(row, below)):
                raise Refusal(f"{row} is an edge above the header. Move line {header.line} up.")
    grid = Grid(separator, width, header.line + 1, choice.weight)
    return TableForm(grid, header._replace(cells=cells), choice, len(cells))


def _find_header(separator: str, rows: list[Row], job: Job) -> TableForm | None:
    """The first line with the labels of the rows below it, or with the usual or the given names."""
    last = next(iter(_data(rows)[_MAX_TITLE_LINES:]), rows[-1]).line
    for i, row in enumerate(row for row in rows if row.line <= last):
        above, below = rows[:i], _data(rows[i + 1 :])
        width = _usual_width(below)
        is_first = not any(len(x.cells) == width and _is_numeric([x], -1) for x in _data(above))
        may_be_table = is_first and not (job.names_columns or is_plain_comment(row.text))
        if may_be_table and (table := _adjacency(separator, row, below, is_sure=True)):
            return table._replace(above=above)
        if row.is_marked:
            row = row._replace(cells=split(row.text.lstrip().lstrip("#%/").lstrip(), separator))
        # A title may speak of source and target too, but its words do not match the columns.
        fits = row.filled <= width <= len(row.cells) + (separator != " " or _counts_rows(below))
        is_prose = row.is_marked or (separator == " " and row.filled > 3 and below)
        if columns.is_header(row.cells, job) and (fits or not is_prose):
            rivals = below if row.is_marked else below[:1]
            if not any(columns.is_header(other.cells, job) for other in rivals):
                return _headed(separator, row, above, below, job)
    return None


def _separator(tables: dict[str, list[Row]]) -> str:
    def score(separator: str) -> int:
        """How many rows agree on their number of cells."""
        rows = [row for row in _data(tables[separator]) if len(row.cells) > 1]
        return [len(row.cells) for row in rows].count(_usual_width(rows))

    rows = _data(tables[best := max(tables, key=score)])
    if not score(best):
        raise Refusal(f"{rows[0]} has no comma, semicolon, tab or space between cells.")
    if best in ",\t" and " " in tables and score(" ") == score(best):
        # `a b 1,5` and `a b<tab>1` have three cells, and `cell 1,cell 2` has two.
        spaced = _data(tables[" "])
        is_clean = all(is_number(x) and x[-1] != "," for r in spaced for x in r.cells if "," in x)
        has_three = (_usual_width(spaced), _usual_width(rows)) == (3, 2) and _is_numeric(spaced, 2)
        return " " if is_clean and (has_three or (best == "," and _are_numbers(spaced))) else best
    return best


def _is_heading(first: Row, below: list[Row], job: Job) -> bool:
    """Whether a row that has no usual pair of names is a header all the same."""
    if not first.cells[0] or any(isinstance(x, str) for x in (job.pre, job.post, job.weight)):
        return True
    if _recurs(first, below):
        return False
    weight = job.weight if type(job.weight) is int else None
    if job.weight is None and job.pre is None:
        weight = next((i for i in range(2, len(first.cells)) if _is_numeric(below, i)), None)
    if weight is not None and weight < len(first.cells):
        return not _is_numeric([first], weight) and _is_numeric(below, weight)
    words = {i: cell for i, cell in enumerate(first.cells) if cell and not is_number(cell)}
    is_usual = any(columns.key(x) in own for x in words.values() for own in columns.USUAL.values())
    return is_usual or any(below and all(is_number(row.cells[i]) for row in below) for i in words)


def _has_fractions(rows: list[Row]) -> bool:
    """In the first two columns, which are then no ids."""
    cells = [cell.replace(",", ".") for row in rows for cell in row.cells[:2]]
    return any(re.fullmatch(r"-?\d+\.\d+(e[+-]\d+)?", cell) and float(cell) % 1 for cell in cells)


def _is_matrix(rows: list[Row], filled: int, job: Job) -> bool:
    """Whether rows of numbers without a header are a matrix, and not edges."""
    if job.rows or job.names_columns:
        return bool(job.rows)
    # pandas heads a matrix with its columns' numbers, and an edge seldom weighs 0.
    is_headed = rows[0].cells == ["0", "1", "2"] and "0" in [row.cells[2] for row in rows]
    if filled <= 3 and filled in (len(rows), len(rows) - is_headed) and not _has_fractions(rows):
        doubt = "it may be a matrix, and no edge list (skip=1 drops a header or a line of sizes)"
        raise unclear(doubt, "rows='pre'", "pre=0, post=1")
    shared = {row.cells[1] for row in rows} & {row.cells[filled - 1] for row in rows}
    if filled == 3 < len(rows) and _counts_rows(rows) and len(shared) > 1:
        doubt = "its first column may only number the rows"
        raise unclear(doubt, "pre=1, post=2, weight=False", "pre=0, post=1")
    if len(rows) > filled or len(rows) < filled <= 3:
        return False
    across, down = rows[0].cells[1 : len(rows)], [row.cells[0] for row in rows[1:]]
    ids = [int(cell) for cell in across if re.fullmatch("[0-9]{1,30}", cell)]
    if across == down and len({*ids}) == len(down) > 1 and (ids == sorted(ids) or min(ids) > 99):
        raise Refusal("its first row may be labels. Empty its first cell. Pass rows='pre' if not.")
    return True


def _positions(rows: list[Row], filled: int, job: Job) -> columns.Choice:
    """The columns that a file without a header has, unless it is told otherwise."""
    ends = (0, 1) if job.pre is None or job.post is None else (job.pre, job.post)
    others = [i for i in range(filled) if i not in ends]
    is_clear = job.weight is not None or [i for i in others if _is_numeric(rows, i)] == others[:1]
    if (job.pre, job.post) != ends:
        is_clear &= job.pre is None and job.post is None and not _has_fractions(rows)
    if not is_clear:
        raise Refusal(
            f"{rows[0]} is no header, and its {filled} columns are not clearly pre, post and "
            "weight. Pass their positions, such as pre=0, post=1, weight=2 (or False). A matrix "
            "must be square, or have labels in its first row and column."
        )
    weight = job.weight if job.weight is not None else others[0] if others else False
    told = dataclasses.replace(job, pre=ends[0], post=ends[1], weight=weight)
    return columns.choose(range(len(rows[0].cells)), told, lambda _: False)


def _without_usual_header(separator: str, table: list[Row], job: Job) -> TableForm:
    rows = _data(table)
    width = _usual_width([row for row in rows if len(row.cells) > 1])
    full = [row for row in rows if len(row.cells) == width]
    first, *below = full = [row for row in full if row.filled > 1] or full
    above = [row for row in table if row.line < first.line]
    has_labels = not first.cells[0] and not _counts_rows(below) and not job.names_columns
    if job.rows:
        has_labels = not first.cells[0] or not _is_numeric(below, 0)
    if has_labels and (found := _adjacency(separator, first, below, is_sure=False)):
        return found._replace(above=above)
    for row in rows[: rows.index(first)]:
        words = row._replace(cells=re.split(f"[{SEPARATORS}]+", row.text))
        if row.filled > 1 or _recurs(words, full) or _are_numbers([words]):
            cause = f"{row} has {row.filled} cells, and the other rows have {first.filled}"
            raise Refusal(f"{cause}. Pass skip={row.line} if it is a title or the sizes.")
    filled = max(row.filled for row in full)
    start = max((row.line for row in above if row in rows or is_plain_comment(row.text)), default=0)
    if first.cells[0] and _are_numbers(full[:20]) and _is_matrix(full, filled, job):
        return TableForm(Grid(separator, width, start + 1), None, None, filled, above)
    if _is_heading(first, below, job):
        return _headed(separator, first, [], below, job)
    choice = _positions(full, filled, job)
    grid = Grid(separator, width, start + 1, choice.weight)
    return TableForm(grid, None, choice, width if job.names_columns else filled)


def find(lines: list[tuple[int, str]], job: Job, known_separator: str) -> TableForm:
    """`lines` are the first that are not blank, with their numbers."""
    separators = known_separator or SEPARATORS
    if lines and (told := re.fullmatch(r'"?sep=([\t;|, ])"?[\t;|, ]*', lines[0][1])):  # Excel's.
        separators, lines = told[1], [(lines[0][0], "#"), *lines[1:]]
    lines = [line for line in lines if line[1].strip(f'{SPACES}{SEPARATORS}"')]
    if all(is_plain_comment(text) for _, text in lines):
        raise Refusal(f"it has no edges up to line {lines[-1][0]:,}." if lines else "it is empty.")
    if re.match(r'<[!?a-zA-Z].*>|[\[{]\s*(?:$|[\[{]|"\w+" *:)', lines[0][1].lstrip()):
        raise Refusal("it is HTML, XML or JSON, not a table. Did a download fail?")
    tables = {mark: [Row(i, text, split(text, mark)) for i, text in lines] for mark in separators}
    if not (found := next(filter(None, (_find_header(*x, job) for x in tables.items())), None)):
        found = _without_usual_header(separator := _separator(tables), tables[separator], job)
    return found._replace(grid=found.grid._replace(has_marked_rows=not job.comments))
