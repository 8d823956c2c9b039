"""Tables as people save them give the right matrix, or a refusal with its cause."""

import bz2
import collections
import csv
import gzip
import io
import lzma
from pathlib import Path

import jax
import numpy as np
import pytest

import ranvier as rv
from ranvier._files.read import blocks, edges, job

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).parents[3].parent / "shared/data"
CLEAN = "pre,post,weight\na,b,1.5\nb,c,1200\nc,a,-3\na,b,1\n"
BODY = CLEAN.partition("\n")[2]
EDGES = {("a", "b"): 2.5, ("b", "c"): 1200, ("c", "a"): -3}
BY_POSITION = {"pre": 0, "post": 1}
LONG = [720575940612345678, 720575940612345679, 720575940698765433]


def edges_of(matrix, names):
    entries = matrix.to_scipy().tocoo()
    pairs = zip(entries.row, entries.col, entries.data.tolist(), strict=True)
    found = {(names[i], names[j]): weight for i, j, weight in pairs}
    assert len(found) == matrix.nse and len(set(names)) == len(names)
    return found


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "edges.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return edges_of(*rv.read_connectivity(path, **options))

    return read


SAME = [
    CLEAN,
    *(CLEAN.replace(",", mark) for mark in ("\t", ";", "|", " ", "  \t ", " , ")),
    *(BODY.replace(",", mark) for mark in (",", "\t", ";", " ", ", ")),
    *(CLEAN.replace(",", mark).replace(".", ",") for mark in "\t; "),
    *(BODY.replace(",", mark).replace(".", ",") for mark in "\t; "),
    *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", ",\n", "\n\n \n,,\n")),
    *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    *(module.compress(CLEAN.encode("utf-16")) for module in (gzip, bz2, lzma)),
    CLEAN.rstrip(),
    "pre,post,weight\n" + BODY.replace("\n", ",,\n"),
    "pre,post,weight,\n" + BODY,
    "  " + BODY.replace(",", " ").replace("\n", " \n  "),
    "a b\t1.5\nb c\t1200\nc a\t-3\na b\t1\n",
    *(f"{title}\n{CLEAN}" for title in ("Wiring, 2024", "From source to target", "Wiring,,\n,,")),
    "Wiring from source to target\n" + CLEAN.replace(",", " "),
    "Exported,2024-01-01\nNeurons,,Strength\n" + CLEAN,
    "sep=;\n" + CLEAN.replace(",", ";"),
    f"```csv\n{CLEAN}```\n",
    '# a, "b\n%c\n' + CLEAN.replace("\nc", '\n#one, two, three\n  # a,c,9\n"# x, y",,\nc'),
    "# source, target, count\n" + CLEAN,
    "# pre post weight\n" + BODY.replace(",", " ").replace("1.5", "1.5 # strong"),
    "#pre,post,weight\n" + BODY.replace("1.5", "1.5 # strong"),
    "% asym weighted\n% 4 3 3\n" + BODY.replace(",", " "),
    "sep=,\n" + BODY,
    "# many\n" * 300 + BODY,
    *(
        f"{header}\n{BODY}"
        for header in ("SOURCE,Target,Synapses", "bodyId_pre,bodyId_post,weight")
    ),
    "pre_root_id, post_root_id, syn_count\n" + BODY,
    "Weight (nS),post,x,pre,source\n2.5,b,1,a,EM\n1200,c,2,b,EM\n-3,a,3,c,EM\n",
    ",pre,post,weight\n0,a,b,2.5\n1,b,c,1200\n2,c,a,-3\n",
    '"pre" "post" "weight"\n"1" "a" "b" 2.5\n"2" "b" "c" 1200\n"3" "c" "a" -3\n',
    '"pre", "post", "weight"\n"a", "b", "2.5"\n"b", "c", "1.2e3"\n"c", "a", "\u22123"\n',
    'pre,post,weight,note\na,b,2.5,"two\n\n# lines, ""x"""\nb,c,+1200,5" wide\nc,a,-3.,\n',
    'pre,post,weight\na,b,2.5\nb,c,"1,200.0"\nc,a,-3\n',
    "pre;post;weight\na;b;2,5\nb;c;1.200,0\nc;a;-3\n",
    "pre;post;weight\na;b;2,5\nb;c;1\xa0200\nc;a;-3\n",
    "a,b,2.5,gap\nb,c,1200,gap\nc,a,-3,chemical\n",
    # Adjacency tables.
    ",a,b,c\na,0,2.5,0\nb,0,0,1200\nc,-3,0,0\n",
    "Title\n;Targets;;\npre\\post;c;a;b;\na;;;2,5;\nb;1200;;;\nc;;-3;0,0;\n",
    "    a b   c\na   0 2.5 0\nb   0 0   1200\nc  -3 0   0\n",
    '"a"\t"b"\t"c"\n"a"\t0\t2.5\t0\n"b"\t0\t0\t1200\n"c"\t-3\t0\t0\n',
]


@pytest.mark.parametrize("content", SAME, ids=range(len(SAME)))
def test_however_it_was_saved(content, read):
    assert read(content) == EDGES


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\nb,c\na,b\n", {}, {("a", "b"): 2, ("b", "c"): 1}),
        ("pre,post,type\na,b,gap\n", {}, {("a", "b"): 1}),
        ("a b 2\n", {}, {("a", "b"): 2}),
        ("cell 1,cell 2\ncell 2,cell 3\n", {}, {("cell 1", "cell 2"): 1, ("cell 2", "cell 3"): 1}),
        ("0,1,2\n1,2,3\n2,0,1\n", BY_POSITION, {("0", "1"): 2, ("1", "2"): 3, ("2", "0"): 1}),
        ("a b\nc d\n", BY_POSITION, {("a", "b"): 1, ("c", "d"): 1}),
        ("x,1,2\n1,2,3\n2,x,1\n", {}, {("x", "1"): 2, ("1", "2"): 3, ("2", "x"): 1}),
        ("id,1,2\n1,0,3\n2,4,0\n", {}, {("1", "2"): 3, ("2", "1"): 4}),
        (",pre,post\npre,0,3\npost,4,0\n", {}, {("pre", "post"): 3, ("post", "pre"): 4}),
        (",x,y\na,0,3\nb,4,0\n", {}, {("a", "y"): 3, ("b", "x"): 4}),
        (",#1,#2\n#1,0,3\n#2,4,0\n", {}, {("#1", "#2"): 3, ("#2", "#1"): 4}),
        (",#1,#2\n#1,,3\n#2,4,\n", {}, {("#1", "#2"): 3, ("#2", "#1"): 4}),
        ('"a;b"|"c;d"|"7"\n', {}, {("a;b", "c;d"): 7}),
        ("a,b\nb,7\n", {}, {("a", "b"): 1, ("b", "7"): 1}),
        ("#1 #2 5\n#2 #3 6\n", {}, {("#1", "#2"): 5, ("#2", "#3"): 6}),
        ('"a b" "c  d" 5\n"c  d"  e 6\n', {}, {("a b", "c  d"): 5, ("c  d", "e"): 6}),
        ("1.000000000000000000e+00 2.000000000000000000e+01 5e-1\n", {}, {("1", "20"): 0.5}),
        ("pre,post\né,€\n".encode("cp1252"), {}, {("é", "€"): 1}),
        ("x,y,n\na,b,2\n", {"pre": "Y", "post": "x", "weight": "n"}, {("b", "a"): 2}),
        ("x,y,n\na,b,2\n", {"pre": 0, "post": 1, "weight": 2}, {("a", "b"): 2}),
        ("2,a,b,7\n", {"pre": 1, "post": 2, "weight": 0}, {("a", "b"): 2}),
        ("pre,post,x\na,b,2\n", {"weight": False}, {("a", "b"): 1}),
        ("pre,post,weight\na,b,2\n", {"pre": "post", "post": "pre"}, {("b", "a"): 2}),
        ("a;b;1,250\n", {"decimal": ","}, {("a", "b"): 1.25}),
        ("a;b;1,250\n", {"decimal": "."}, {("a", "b"): 1250}),
        ("a;b;1,250\nb;a;0,5\n", {}, {("a", "b"): 1.25, ("b", "a"): 0.5}),
        ("a,b,1.250\n", {}, {("a", "b"): 1.25}),
        ("a,b,16777216\na,b,1\na,b,1\n", {}, {("a", "b"): 16777218}),
    ],
)
def test_what_could_be_misread(content, options, expected, read):
    assert read(content, **options) == expected


def test_names_are_kept_exactly(read):
    names = ["NA", "null", "nan", "007", "7", "1E5", "2E12", "#3", "%", "a b", "x,y", 'q"']
    names += ["TRUE", "pre", "Ω", "=1+1", *map(str, LONG)]
    rows = [(name, names[i - 1], i + 1) for i, name in enumerate(names)]
    text = io.StringIO()
    csv.writer(text).writerows([("pre", "post", "weight"), *rows])
    assert read(text.getvalue()) == {(pre, post): weight for pre, post, weight in rows}


def test_the_order_of_names(tmp_path):
    for text, order in [
        ("10 9\n-1 9\n09 9\n", ["-1", "09", "9", "10"]),
        ("b a\n10 a\n9 a\n", ["10", "9", "a", "b"]),
        (",z,y,x\ny,1,2,3\nz,4,5,6\n", ["y", "z", "x"]),
    ]:
        (tmp_path / "edges").write_text(text)
        assert rv.read_connectivity(tmp_path / "edges")[1] == order


REFUSED = [
    *((CLEAN.replace("1200", bad), f"line 3: the weight '{bad}' is not a") for bad in
      ("NA", "", "nan", "inf", "12x", "0x10", "1_0", "1.2.3", "\uff11")),
    *((CLEAN.replace("1200", bad), f"line 3: the weight '{bad}' is .*float") for bad in
      ("1e39", "1e-40", "1e-400")),
    (BODY.replace("1.5", "NA"), "line 1: the weight 'NA'"),
    ("a,b,\n" * 300 + "a,b,5\n", "line 301: '5' is in a column without a heading"),
    ("a,b,3e38\na,b,3e38\n", "from 'a' to 'b' comes to 6"),
    ("# x\n\n" + CLEAN.replace("c,a,-3", "\n# y\nc,a"), "line 8: 'c,a' has 2 cells"),
    (CLEAN.replace("1.5", "1,5"), "line 2: 'a,b,1,5' has 4 cells"),
    ("pre,post,weight\na,b,1,5\nb,c,2,5\n", "line 2: '5' is in a column without a heading"),
    ("a,b,1,5\nb,c,2,5\n", "4 columns are not clearly.*pre=0"),
    ("0 0.5 1\n0.5 0 2\n1 2 0\n", "adjacency table needs"),
    ("a b\nb c 1\nc a 2\n", "line 1: 'a b' has 2 cells"),
    ("3 2\n7 8 1\n8 9 2\n", "line 1: '3 2' has 2 cells"),
    ("a,b,1\n" + CLEAN, "line 1: 'a,b,1' is an edge above the header"),
    ("pre,post\na,b\npre,post\nb,c\n", "line 3 repeats the header"),
    (CLEAN + "Total,,1199.5\n", "line 6: the name '' is empty"),
    ("pre,post,weight\n1,2,3\n2,3,4\nTotal,5,7\n", "line 4: 'Total' is a total"),
    (CLEAN + "#3,a,1\n", "line 6 may be a comment, or an edge of '#3'"),
    (CLEAN + "#3,a,oops\n", "line 6: the weight 'oops'"),
    (CLEAN + "a,#N/A,1\n", "line 6: the name '#N/A' is a spreadsheet's error"),
    ('pre,post,note\na,b,"\nb,c,x\nc,a,"\n', "line 2: .* opens a quote"),
    (CLEAN + '"a,b,1\nb,c,1\n', "line 6: .* opens a quote"),
    (CLEAN + '"a\nz",b,1\n', "line 6: .* has a line break"),
    *((f"pre;post\n1;2\n3;{id_}\n", "line 3: .* rounded into scientific") for id_ in
      ("7.20576E+17", "7,21E+17", "7E+17", "7.205759406123457e+17")),
    ("".join(f"1,{id_ // 1000 + i}000\n" for i, id_ in enumerate(LONG)), "to 15 digits"),
    ("".join(f"1,{int(float(LONG[0] + 999 * i))}\n" for i in range(9)), "floating-point"),
    ("pre,post\n1,2.0\n2,1.0\n", "also written as an integer"),
    ("a;b;1,234\nb;a;2\n", "line 1: the weight '1,234' may be .*decimal="),
    ("a;b;1.234\nb;a;2\n", "line 1: the weight '1.234' may be .*decimal="),
    ("a;b;1.5\nb;a;2,5\n", "'1.5' has a decimal point, and line 2: the weight '2,5'"),
    ("x,y,n\na,b,2\n", "among the columns 'x', 'y', 'n'. Pass pre= and post="),
    ("x,y\n1,2\n2,3\n", "Pass pre= and post="),
    ("from,cell\na,b\n", "Pass post="),
    ("pre,post,source,target\na,b,c,d\n", "Pass pre= and post="),
    ("pre,post,weight,synapses\na,b,1,2\n", "any of 'weight', 'synapses' among .*weight="),
    ("pre,post,strength\na,b,2\n", "may be 'strength' among .*weight=False"),
    ("pre,post,count\na,b,NA\nb,c,NA\nc,a,3\n", "may be 'count'"),
    ("pre,post,strength\na,b,5 nS\n", "may be 'strength'"),
    ("pre post\n--- ----\na b\n", "line 2: the name '---' is a rule"),
    (",x,y,n\n0,11,12,3\n1,12,13,4\n", "Pass pre= and post="),
    (",0,1\n0,0,1\n1,1,2\n2,2,0\n", "edge list with numbered rows"),
    ("cell,x,y\na,0,3\nb,4,0\n", "empty its first cell"),
    (",a,b\na,0,1\nb,x,0\na2,0,1\n", "line 3, column 'a': the weight 'x'"),
    (",a,b\na,0,1\nb,1,0\na,1,1\n", "line 4: two rows are called 'a'"),
    (",a,b,Total\na,0,1,1\nb,1,0,1\n", "the column 'Total' is a total"),
    ("", "is empty"),
    ("# nothing\n", "no edges"),
    ("pre,post,weight\n", "no edges"),
    ("a\nb\n", "line 1: 'a' has no comma"),
    ("<!DOCTYPE html>\n<a href>\n", "HTML"),
    (CLEAN + "\0" * 9, "line 6 holds a NUL"),
    (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    (CLEAN.encode("utf-16")[:-1], "cut short"),
    ("pre,post\né,a\n".encode() + "a,é\n".encode("cp1252"), "line 2: .* is UTF-8, but"),
]  # fmt: skip


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_refused_with_the_cause(content, cause, read):
    with pytest.raises(rv.FileFormatError, match=rf"edges\.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "doubt", "expected"),
    [
        (CLEAN + "#a,c,9\n", "line 6, were skipped", EDGES),
        ("The wiring\n" + BODY, "line 1: 'The wiring' was skipped as a title", EDGES),
        ('a,b,2.5\nb,c,"1,200"\nc,a,-3\n', "'1,200' was read as thousands", EDGES),
        ("post\\pre,a,b,c\na,0,0,-3\nb,2.5,0,0\nc,0,1200,0\n", "read as postsynaptic", EDGES),
        (",a,b,c\na,0,1,0\nb,0,0,0\n", "no row for 'c'", {("a", "b"): 1}),
        ("Wiring,,\n,,\n" + BODY, "line 1: 'Wiring,,' was skipped as a title", EDGES),
        ("a,b\nb,A\n", "line 2: the name 'A' differs from 'a'", {("a", "b"): 1, ("b", "A"): 1}),
        ("Wiring, 2024\n\na,b\nb,c\n", "skipped as a title", {("a", "b"): 1, ("b", "c"): 1}),
        ("a,b,16777217\n", "float32 rounds", {("a", "b"): 2**24}),
        ("x,y\n" + "a,b\n" * 9, "line 1 was read as an edge", {("x", "y"): 1, ("a", "b"): 9}),
        ("a,b,12\n" * 9999 + "a,b,1", "cut short", {("a", "b"): 119989}),
    ],
    ids=range(11),
)
def test_a_doubt_is_a_warning(content, doubt, expected, read):
    with pytest.warns(UserWarning, match=rf"edges\.csv: .*{doubt}"):
        assert read(content) == expected


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("Worm wiring\na b\nc d\n", "line 1 .* occur nowhere else"),
        ("Worm wiring 2024\na b 1\nb c 2\n", "line 1 .* occur nowhere else"),
        ("Table 1\n0 1\n1 2\n2 0\n", "line 1 .* 'Table' is like no other"),
        ("AVAL outputs\nAVAL DA1\nAVAL DB2\n", "line 1 .* 'outputs' is like no other"),
        ("Nodes: 3\nEdges: 2\n1 2\n2 3\n", "line 1 .* 'Nodes:' is like no other"),
        ("3 2\n1 2\n2 3\n", "line 1 .* may count the neurons"),
        ("3 3 3\n1 2 5\n2 3 6\n3 1 7\n", "line 1 .* may count the neurons"),
        ("pre,post\na,b\nb,c\nSource: Cook et al., 2019\n", "line 4 .* as in a footnote"),
        ("0 2 3\n2 0 1\n3 1 0\n", "An adjacency table needs names"),
        ("0,7,8\n1,8,9\n2,9,7\n3,7,9\n", "only numbers the rows"),
    ],
    ids=range(10),
)
def test_what_only_looks_like_an_edge_gets_a_warning(content, doubt, read):
    with pytest.warns(UserWarning, match=doubt):
        assert read(content) == read(content, **BY_POSITION)


def test_64_bit_mode_keeps_what_float32_cannot(read):
    with jax.enable_x64():
        assert read("a,b,1e-300\nb,a,16777217\n") == {("a", "b"): 1e-300, ("b", "a"): 2**24 + 1}


@pytest.mark.parametrize("size", [7, 64])
def test_blocks_may_end_anywhere(size, read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    monkeypatch.setattr(edges, "_NUMBERED_AT_ONCE", 3)
    assert read("7,8,1\n" * 20 + "8,07,1\n") == {("7", "8"): 20, ("8", "07"): 1}
    for content in SAME[::3]:
        assert read(content) == EDGES
    lines = ["pre;post;weight;note", *["é;b;1,250;"] * 30, 'b;é;0,5;"x', 'y"', ""]
    assert read("\r\n".join(lines)) == {("é", "b"): 37.5, ("b", "é"): 0.5}
    with pytest.raises(rv.FileFormatError, match="line 34: the weight 'x'"):
        read("\r\n".join(lines) + "b;b;x;")


def test_limits_options_and_progress(read, monkeypatch, tmp_path, capsys):
    assert read(CLEAN, progress=True) == EDGES and "100%" in capsys.readouterr().err
    with pytest.raises(rv.FileFormatError, match="pre='x' is not among the columns 'pre'"):
        read(CLEAN, pre="x")
    with pytest.raises(TypeError, match="weight is True"):
        read(CLEAN, weight=True)
    with pytest.raises(rv.FileFormatError, match="folder"):
        rv.read_connectivity(tmp_path)
    monkeypatch.setattr(job, "MAX_NEURONS", 2)
    with pytest.raises(rv.FileFormatError, match="3 neurons, and the limit is 2"):
        read(CLEAN)


@pytest.mark.skipif(not DATA.exists(), reason="the public connectomes are not here")
@pytest.mark.parametrize(
    ("name", "separator", "skip", "neurons"),
    [("celegans/herm_full_edgelist.csv", ",", 1, 448), ("fly_larva/G_edgelist.txt", " ", 0, 3554)],
)
def test_public_connectomes(name, separator, skip, neurons):
    expected = collections.Counter()
    for row in list(csv.reader((DATA / name).read_text().splitlines(), delimiter=separator))[skip:]:
        expected[row[0].strip(), row[1].strip()] += float(row[2])
    matrix, names = rv.read_connectivity(DATA / name)
    assert matrix.shape == (neurons, neurons) and matrix.dtype == np.float32
    assert edges_of(matrix, names) == expected
