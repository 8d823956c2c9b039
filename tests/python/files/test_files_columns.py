"""An edge list's other columns, in each format that has them."""

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

import ranvier as rv

HEADINGS = ["pre", "post", "weight", "Delay", "type", "sites"]
ROWS = [
    ["c", "a", 3, 1.5, "GABA", 7],
    ["a", "b", 1, 0.25, "ACh", 8],
    ["c", "a", 4, 2.0, "ACh", 9],
    ["a", "a", 2, 3.0, "GABA", 1],
]


def as_text(separator=",", decimal="."):
    lines = (separator.join(map(str, row)).replace(".", decimal) for row in [HEADINGS, *ROWS])
    return "\n".join(lines)


def write_workbook(path):
    book = openpyxl.Workbook()
    for row in [HEADINGS, *ROWS]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "csv": lambda path: path.write_text(as_text()),
    "european": lambda path: path.write_text("My edges\n\n" + as_text(";", ",") + "\n;;;;;\n"),
    "spaced": lambda path: path.write_text(as_text(", ")),
    "with a total": lambda path: path.write_text(as_text() + "\nTotal,,10,,,"),
    "workbook": write_workbook,
    "parquet": lambda path: pyarrow.parquet.write_table(
        pa.table(dict(zip(HEADINGS, zip(*ROWS, strict=True), strict=True))), path
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_columns_stay_with_their_edges_and_repeats_stay_apart(kind, tmp_path):
    WRITERS[kind](path := tmp_path / "edges")
    W, names = rv.read_connectivity(path, columns=["delay", "type", "sites", "weight"], totals=True)
    entries, columns = W.tocoo(), W.columns
    found = zip(
        *(np.array(names)[ends] for ends in (entries.row, entries.col)),
        W.data.tolist(),
        columns["delay"].tolist(),
        np.array(columns.labels["type"])[columns["type"]],
        columns["sites"].tolist(),
        strict=True,
    )
    assert list(map(list, found)) == sorted(ROWS)
    assert columns["sites"].dtype == np.int32 and (columns["weight"] == W.data).all()


def test_a_named_column_is_not_taken_for_the_weight(tmp_path):
    (path := tmp_path / "edges.csv").write_text("pre,post,delay,layer\nb,a,2,4\na,b,3,2/3\n")
    W, _ = rv.read_connectivity(path, columns={"delay": float, "layer": str})
    assert (W.data.tolist(), W.columns["delay"].tolist()) == ([1, 1], [3, 2])
    assert W.columns["delay"].dtype == np.float32 and W.columns.labels["layer"] == ("2/3", "4")


def test_ids_that_are_written_as_floats_stay_apart(tmp_path):
    (path := tmp_path / "edges.csv").write_text(
        "pre,post,Site (id)\na,b,123456789.0\nb,a,123456790.0"
    )
    assert rv.read_connectivity(path, columns=["site"])[0].columns["site"].tolist() == [
        123456789,
        123456790,
    ]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (as_text(), ["latency"], "'latency' is not among the columns"),
        (as_text().replace("0.25", "NA"), ["delay"], "line 3: 'NA' is no number"),
        (as_text().replace("0.25", ""), {"delay": float}, "line 3: the 'delay' '' is not a number"),
        (as_text(), {"delay": int}, "line 2: 'delay' is 1.5, not a whole"),
        ("pre,post,id\na,b,1234567890123456789\n", ["id"], "not a whole number that can be held"),
        ("pre\tpost\tweight\tx\na\tb\t1,5\t1.500\n", ["x"], "may be a fraction"),
        ("a,b,1\nb,c,2\n", ["delay"], "no header"),
        (",a,b\na,0,1\nb,1,0\n", ["delay"], "columns= does not apply"),
    ],
)
def test_refusals(text, columns, message, tmp_path):
    (path := tmp_path / "edges.csv").write_text(text)
    with pytest.raises(rv.FileFormatError, match=message):
        rv.read_connectivity(path, columns=columns)
