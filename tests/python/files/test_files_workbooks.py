"""Excel workbooks, as openpyxl writes them."""

import collections
import datetime
from pathlib import Path

import openpyxl
import pytest

import ranvier as rv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORM = Path(__file__).parents[3].parent / "shared/data/celegans/NeuronConnectFormatted.xlsx"
HEADER = ["pre", "post", "weight"]
EDGES = [HEADER, ["a", 7, 1.125], [7, "a", 2]]
WEIGHTS = {("a", "7"): 1.125, ("7", "a"): 2}


def weights_of(path, **options):
    matrix, names = rv.read_connectivity(path, **options)
    return {(names[i], names[j]): w for (i, j), w in matrix.to_scipy().todok().items()}


@pytest.fixture
def read(tmp_path):
    def read(*sheets, **options):
        book = openpyxl.Workbook()  # Its first sheet stays empty.
        for i, rows in enumerate(sheets, 1):
            sheet = book.create_sheet(f"Part {i}")
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book")
        return weights_of(tmp_path / "book", **options)

    return read


@pytest.mark.parametrize(
    "rows",
    [
        EDGES,
        EDGES[1:],
        [["Wiring, 2024"], [], *([None, None, *row] for row in EDGES)],
        [[*HEADER, "note"], [*EDGES[1], 'two\nlines, "x"\t'], [], ["7", " a ", "2"]],
        [[None, "a", 7], ["a", None, 1.125], [7, 2]],
        [["Row Labels", "a", 7, "Grand Total"], ["a", None, 1.125, 1.125], [7, 2, None, 2]],
    ],
)
def test_a_sheet(rows, read):
    assert read([["Notes"], ["from the lab"]], rows) == WEIGHTS
    assert read(rows, decimal=",") == WEIGHTS


def test_several_sheets_with_data_are_unclear(read):
    other = [HEADER, ["x", "y", 3]]
    with pytest.raises(rv.FileFormatError, match=r"2 sheets have data .*'Part 2'. Pass sheet="):
        read(EDGES, other)
    assert read(EDGES, other, sheet="part 1") == WEIGHTS
    assert read(EDGES, other, sheet=2) == {("x", "y"): 3}
    with pytest.raises(rv.FileFormatError, match="sheet=3 is not among"):
        read(EDGES, other, sheet=3)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*EDGES, [], ["a", 7, "#DIV/0!"]], "line 5: the weight '#DIV/0!'"),
        ([[None, "a", "b"], ["a", 0, "=1+1"], ["b", 1, 0]], "formula in cell C2"),
        ([*EDGES, ["a", 720575940612345678, 1]], "line 4: .* rounded"),
        ([*EDGES, ["a", datetime.date(2024, 9, 2), 1]], "line 4: .* is a date"),
        ([HEADER, ["a", "b", "1.500"]], "line 2: the weight '1.500' .*decimal="),
        ([], "0 sheets have data"),
    ],
)
def test_what_a_spreadsheet_has_lost(rows, cause, read):
    with pytest.raises(rv.FileFormatError, match=cause):
        read(rows)


def test_a_damaged_workbook(read, tmp_path):
    read(EDGES)
    whole = (tmp_path / "book").read_bytes()
    inside = whole.index(b"sheet2.xml") + 50
    for damaged in [whole[:-30], whole[:inside] + bytes(9) + whole[inside + 9 :]]:
        (tmp_path / "book").write_bytes(damaged)
        with pytest.raises(rv.FileFormatError, match="damaged"):
            weights_of(tmp_path / "book")


@pytest.mark.slow
@pytest.mark.skipif(not WORM.exists(), reason="the public connectomes are not here")
def test_the_worms_wiring_table():
    expected = collections.Counter()
    for pre, post, _, count in list(openpyxl.load_workbook(WORM).active.values)[1:]:
        expected[pre, post] += count
    with pytest.raises(rv.FileFormatError, match=r"'Neuron 1', 'Neuron 2', .* Pass pre= and post="):
        weights_of(WORM)
    assert weights_of(WORM, pre="Neuron 1", post="Neuron 2", weight="Nbr") == expected
    assert expected.total() == 15975
