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
from ranvier._io.connectomes import blocks, job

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
    CLEAN.encode("utf-8-sig"),
    *(module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)),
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
    "The wiring\n" + BODY,
    "Wiring,,\n,,\n" + BODY,
    "source_node_id target_node_id syn_weight\n" + BODY.replace(",", " "),
    "pre,post,weight,nsyns\n" + BODY.replace("\n", ",7\n"),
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
        ("7, 8, 2\n8, 7, 1\n", {}, {("7", "8"): 2, ("8", "7"): 1}),
        ("0,5 0\n0 1,5\n", {}, {("0", "0"): 0.5, ("1", "1"): 1.5}),
        ("b\ta\nb\t\t2\na\t\t1\n", {}, {("b", "a"): 2, ("a", "a"): 1}),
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
        ("pre,post\né,€\n".encode("cp1252"), {"encoding": "cp1252"}, {("é", "€"): 1}),
        *((CLEAN.encode(name), {"encoding": name}, EDGES) for name in ("utf-16", "utf-16-be")),
        ("a,b,12\n" * 9999 + "a,b,1", {}, {("a", "b"): 119989}),
        ("a,b,16777217\n", {}, {("a", "b"): 2**24}),
        ("0 1\n2 3\n4 5\n", {}, {("0", "1"): 1, ("2", "3"): 1, ("4", "5"): 1}),
        ("pre,post\n\xe9,a\na,e\u0301\n", {}, {("é", "a"): 1, ("a", "é"): 1}),
        ("pre,post\n1e+05,7\n7,1.2e+07\n", {}, {("100000", "7"): 1, ("7", "12000000"): 1}),
        ("pre,post\nSUM,a\na,b\nb,SUM\n", {}, {("SUM", "a"): 1, ("a", "b"): 1, ("b", "SUM"): 1}),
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
    ("pre,post,weight\n1,2,5\n2,NA,1\n3,1,2\n", "line 3: 'NA' is a missing id"),
    ("a,b,\n" * 300 + "a,b,5\n", "line 301: '5' is in a column without a heading"),
    ("a,b,3e38\na,b,3e38\n", "from 'a' to 'b' overflow float32"),
    ("# x\n\n" + CLEAN.replace("c,a,-3", "\n# y\nc,a"), "line 8: 'c,a' has 2 cells"),
    (CLEAN.replace("1.5", "1,5"), "line 2: 'a,b,1,5' has 4 cells"),
    ("pre,post,weight\na,b,1,5\nb,c,2,5\n", "line 2: '5' is in a column without a heading"),
    ("a,b,1,5\nb,c,2,5\n", "4 columns are not clearly.*pre=0"),
    ("a b\nb c 1\nc a 2\n", "line 1: 'a b' has 2 cells"),
    ("3 2\n7 8 1\n8 9 2\n", "line 1: '3 2' has 2 cells"),
    ("a,b,1\n" + CLEAN, "line 1: 'a,b,1' is an edge above the header"),
    ("pre,post\na,b\npre,post\nb,c\n", "line 3 repeats the header"),
    (CLEAN + "a,,1\n", "line 6: the name '' is empty"),
    ("pre,post\na,b\nb,c\nSource: Cook et al., 2019\n", "line 4 may be a footnote"),
    (CLEAN + "#3,a,oops\n", "line 6: the weight 'oops'"),
    (CLEAN + "a,#N/A,1\n", "line 6: the name '#N/A' is a spreadsheet's error"),
    ('pre,post,note\na,b,"\nb,c,x\nc,a,"\n', "line 2: .* opens a quote"),
    (CLEAN + '"a,b,1\nb,c,1\n', "line 6: .* opens a quote"),
    (CLEAN + '"a\nz",b,1\n', "line 6: .* has a line break"),
    *((f"pre;post\n1;2\n3;{id_}\n", "line 3: .* rounded into scientific") for id_ in
      ("7.20576E+17", "7,21E+17", "7E+17", "7.205759406123457e+17", "1.23457e+06", "1.23457e+11")),
    ("".join(f"1,{id_ // 1000 + i}000\n" for i, id_ in enumerate(LONG)), "to 15 digits"),
    ("".join(f"1,{int(float(LONG[0] + 999 * i))}\n" for i in range(9)), "floating-point"),
    ("a;b;1,234\nb;a;2\n", "line 1: the weight '1,234' may be .*decimal="),
    ("a;b;1.234\nb;a;2\n", "line 1: the weight '1.234' may be .*decimal="),
    ("a;b;1.5\nb;a;2,5\n", "'1.5' has a decimal point, and line 2: the weight '2,5' a comma"),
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
    (",a,b\na,0,1\nb,x,0\na2,0,1\n", "line 3, column 'a': the weight 'x'"),
    (",a,b\na,0,1\nb,1,0\na,1,1\n", "two rows are called 'a'"),
    (",a,b\na,0,1\nb,1,0\nFrom Cook et al.,,\n", "'From Cook et al.' .* may be a note"),
    (",A.,A..1\nA+,0,1\nA-,1,0\n", "the column 'A.' may be the row 'A\\+'"),
    ("0,101,102,103\n101,0,1,2\n102,3,0,4\n103,5,6,0\n", "may be labels"),
    ("0,1,2,3\n4,,5,6\n1,1,1,1\n2,2,2,2\n", "line 2, column '1': the weight ''"),
    ("source_population,source_node_id,target_node_id\ntw,0,0\n", "there are populations"),
    ("#1 #2 5\n#2 #3\n#3 #1 6\n", "line 2: '#2 #3' has 2 cells"),
    ("0,1,2\n0,5,0\n1,0,0\n0,0,2\n", "may be a matrix.*skip=1"),
    (",a,b\na,NA,5\nb,1,NA\n", "line 2, column 'a': the weight 'NA'"),
    ("", "is empty"),
    ("# nothing\n", "no edges"),
    ("pre,post,weight\n", "no edges"),
    ("a\nb\n", "line 1: 'a' has no comma"),
    ("<!DOCTYPE html>\n<a href>\n", "HTML"),
    (CLEAN + "\0" * 9, "line 6 holds a NUL"),
    (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    *((f"é{CLEAN}".encode(name), "not text in utf-8.*encoding=") for name in ("utf-16", "cp1252")),
    (CLEAN.encode("utf-16-le"), "line 1 holds a NUL.*encoding="),
]  # fmt: skip


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_refused_with_the_cause(content, cause, read):
    with pytest.raises(rv.FileFormatError, match=rf"edges\.csv: .*{cause}"):
        read(content)


AB = {("a", "b"): 5, ("b", "a"): 1}
CHAIN = {("a", "b"): 1, ("b", "c"): 1}
RING = {("0", "1"): 2, ("1", "2"): 3, ("2", "0"): 1}
POST, PRE, TOTALS = {"rows": "post"}, {"rows": "pre"}, {"totals": True}
# The content, the keywords that its refusal must name, and what they give.
UNCLEAR = [
    (CLEAN + "#a,c,9\n", {"comments": True}, EDGES),
    (CLEAN + "#3,a,1\n", {"comments": False}, EDGES | {("#3", "a"): 1}),
    (",a,b\na,0,5\n#b,9,9\nb,1,0\n", {"comments": True}, AB),
    ('a,b,2.5\nb,c,"1,200"\nc,a,-3\n', {"decimal": "."}, EDGES),
    ("a;b;2,5\nb;c;1.200\nc;a;-3\n", {"decimal": ","}, EDGES),
    ("a,b,5\nb,A,1\n", {"merge_names": True}, AB),
    ("a,b\nb,A\na,A\n", {"merge_names": False}, {("a", "b"): 1, ("b", "A"): 1, ("a", "A"): 1}),
    ("pre,post\n1,a\na,1.00\n", {"merge_names": True}, {("1", "a"): 1, ("a", "1"): 1}),
    # Titles, headers and sizes.
    *((f"{title}\na b\nb c\n", {"skip": 1}, CHAIN) for title in
      ("Worm wiring", "x y", "a outputs", "Table 1", "Nodes: 3", "The worm's wiring", "3")),
    ("Wiring, 2024\n\na,b\nb,c\n", {"skip": 1}, CHAIN),
    ("Worm wiring 2024\na b 5\nb a 1\n", {"skip": 1}, AB),
    *((f"{sizes}\n0 1 2\n1 2 3\n2 0 1\n", {"skip": 1, **BY_POSITION}, RING) for sizes in
      ("3 3 3", "9 9 6")),
    *((f"{sizes}\n1 2\n2 3\n3 1\n1 2\n", {"skip": 1}, {("1", "2"): 2, ("2", "3"): 1, ("3", "1"): 1})
      for sizes in ("3 4", "3 3", "10 8")),
    ("0,7,8\n1,8,9\n2,9,7\n3,7,8\n", {"pre": 1, "post": 2, "weight": False},
     {("7", "8"): 2, ("8", "9"): 1, ("9", "7"): 1}),
    ("0,1,2\n1,2,3\n2,0,1\n", BY_POSITION, RING),
    ("0 2 0\n0 0 3\n1 0 0\n", PRE, RING),
    ("0 5\n1 0\n", PRE, {("0", "1"): 5, ("1", "0"): 1}),
    # Tables whose rows are postsynaptic.
    *((f"{corner},a,b\na,0,1\nb,5,0\n", POST, AB) for corner in
      ("type_post", "post\\pre", "bodyIdPost", "TARGET", "To / From", "Post-synaptic cell",
       "columns: pre", "pre→ post↓", "postcell")),
    *((f"{above}\n,a,b\na,0,1\nb,5,0\n", POST, AB) for above in
      ("# rows are targets", ",Presynaptic,", "Synapses from column to row", "# W[post, pre]",
       "Postsynaptic,,")),
    ("type_pre,a,b\ntype_post,,\na,0,1\nb,5,0\n", POST, AB),
    ("Sum of weight,pre,,\npost,a,b,Grand Total\na,,1,1\nb,5,,5\nGrand Total,5,1,6\n", POST, AB),
    ("# rows: post\n0 0 1.5\n2.5 0 0\n0 3 0\n", POST,
     {("2", "0"): 1.5, ("0", "1"): 2.5, ("1", "2"): 3}),
    ("target,a,b\na,0,5\nb,1,0\n", PRE, AB),
    ("cell,x,y\na,0,3\nb,4,0\n", PRE, {("a", "y"): 3, ("b", "x"): 4}),
    (",a,b,c\na,0,5,0\nb,1,0,0\n", PRE, AB),
    # Totals.
    (CLEAN + "Total,,1199.5\n", TOTALS, EDGES),
    ("pre,post,weight\n1,2,3\n2,3,4\nTotal,5,7\n", TOTALS, {("1", "2"): 3, ("2", "3"): 4}),
    ("pre,post,weight\nAll,All,6\nAll,a,1\nAll,b,5\na,All,5\na,b,5\nb,All,1\nb,a,1\n", TOTALS, AB),
    (",a,b,All\na,,5,5\nb,1,,1\nAll,1,5,3\n", TOTALS, AB),  # pandas' means.
    (",a,b,All\na,1,-5,-2\nb,-1,,-1\nAll,0,-5,-2\n", TOTALS,
     {("a", "a"): 1, ("a", "b"): -5, ("b", "a"): -1}),
    (CLEAN + "x,y,1199.5\n", TOTALS, EDGES),
    ("pre,post,weight\na,b,5\na,(all),5\nb,a,1\nb,(all),1\n", TOTALS, AB),
    (",a,b,Yhteensä\na,0,5,5\nb,1,0,1\nYhteensä,1,5,6\n", TOTALS, AB),
    (",a,b\nin,1,5\na,0,5\nb,1,0\n", TOTALS, AB),
    (",a,b\na,0,5\na Total,0,5\nb,1,0\nb Total,1,0\nGrand Total,1,5\n", TOTALS, AB),
    ("pre,post\na,Total\n", {"totals": False}, {("a", "Total"): 1}),
    # Labels that a program has rewritten.
    (",V1,V2\n1,0,1\n2,1,2\n3,0,1\n", {"pre": "V1", "post": "V2"}, {("0", "1"): 2, ("1", "2"): 1}),
    (",a_,b_\na,0,5\nb,1,0\n", {"merge_names": True}, AB),
    (",V1,V2\na,0,5\nb,1,0\n", {"merge_names": True}, AB),
    (",0,1\na,0,5\nb,1,0\n", {"merge_names": True}, AB),
    (",X7,X8\n5,0,5\n", {"merge_names": False}, {("5", "X8"): 5}),
]  # fmt: skip


@pytest.mark.parametrize(("content", "keywords", "expected"), UNCLEAR, ids=range(len(UNCLEAR)))
def test_an_unclear_file_is_refused_with_the_keyword_that_settles_it(
    content, keywords, expected, read
):
    with pytest.raises(rv.FileFormatError) as refusal:
        read(content)
    for name, value in keywords.items():
        assert f"{name}={value!r}" in str(refusal.value)
    assert read(content, **keywords) == expected


def test_positions_confirm_a_first_line_unless_it_is_plainly_a_header(read):
    assert read("Worm a\nb c\n", **BY_POSITION) == {("Worm", "a"): 1, ("b", "c"): 1}
    assert len(read("x1,y1\n# A remark.\na,b\nb,c\n", **BY_POSITION)) == 3
    for heading in ["Neuron 1,Neuron 2", "Wiring, 2024\n"]:
        with pytest.raises(rv.FileFormatError, match="skip=1"):
            read(f"{heading}\na,b\nb,c\n", **BY_POSITION)
    assert len(read("Neuron 1,Neuron 2\na,b\nb,c\n", **BY_POSITION, skip=0)) == 3


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("pre,a,b,All\na,0,5,5\nb,1,0,1\nAll,1,5,6\n", "a b"),
        (",a,b,Total\na,0,5,5\nb,1,0,1\n", "a b"),
        (",a,b\nsum,1,5\na,0,5\nb,1,0\n", "a b"),
        ("Sum of n,Column Labels,,\nRow Labels,a,b,Grand Total\n"
         "a,,5,5\nb,1,,1\nGrand Total,1,5,6\n", "a b"),
        ("type_post,a,b\ntype_pre,,\na,0,5\nb,1,0\n", "a b"),
        ('# rows: pre, columns: post\nfrom\\to,a,b\na,0,5\nb,1,0\n', "a b"),
        (",a,All\na,0,5\nAll,1,0\n", "a All"),
        ('"","X101","X1e.05"\n"101",0,5\n"1e+05",1,0\n', "101 100000"),
        ('"L2.3.IT" "X5.HT"\n"L2/3-IT" 0 5\n"5-HT" 1 0\n', "L2/3-IT 5-HT"),
        (",101.0,102.0\n101,0,5\n102,1,0\n", "101 102"),
        ("pre,post,weight\n102,101.0,1\n101,102.0,5\n", "101 102"),
        ("101 102.00 5\n102 101.00 1\n", "101 102"),
        (",1,2\nX1,0,5\nX2,1,0\n", "1 2"),
        ('"","V1","V2"\n"1",0,5\n"2",1,0\n', "1 2"),
    ],
)  # fmt: skip
def test_a_table_as_pandas_excel_or_r_writes_it(content, names, tmp_path):
    (tmp_path / "table").write_text(content)
    matrix, found = rv.read_connectivity(tmp_path / "table")
    assert found == names.split() and matrix.to_scipy().toarray().tolist() == [[0, 5], [1, 0]]


def test_a_pivot_whose_columns_were_floats(read):
    assert read("pre,0.0,1.0,2.0\n0,,2,\n1,,,3\n2,1,,\n") == RING


@pytest.mark.parametrize("labels", [("All", "All"), ("in", "out")])
@pytest.mark.parametrize("summary", [np.sum, np.mean, np.nanmean])
def test_margins_of_sums_or_means_are_no_neurons(summary, labels, read):
    weights = np.array([[0, 23, 14, 12], [7, 0, 0, 2], [4, 10, 0, 0], [9, 0, 5, 0]])
    cells = np.where(weights, weights, np.nan if summary is np.nanmean else 0)
    table = np.vstack([np.c_[weights, summary(cells, 1)], [*summary(cells, 0), 0]])  # No corner.
    rows = zip([*"abcd", labels[0]], table, strict=True)
    text = "".join(f"{label},{','.join(f'{x:g}' for x in row)}\n" for label, row in rows)
    text, keywords = f",a,b,c,d,{labels[1]}\n{text}", {} if "All" in labels else TOTALS
    if keywords:
        with pytest.raises(rv.FileFormatError, match="totals=True"):
            read(text)
    expected = {("abcd"[i], "abcd"[j]): weights[i, j] for i, j in np.argwhere(weights)}
    assert read(text, **keywords) == expected


@pytest.mark.parametrize("size", [2, 3, 4, 230])
@pytest.mark.parametrize("style", [{}, {"fmt": "%g", "delimiter": ",", "header": "the weights"}])
def test_a_square_matrix_without_labels(size, style, tmp_path):
    weights = np.random.default_rng(size).integers(-2, 3, (size, size)) / (4 if size < 4 else 1)
    np.savetxt(tmp_path / "matrix", weights, **style)
    matrix, names = rv.read_connectivity(tmp_path / "matrix")
    assert names == list(map(str, range(size)))
    np.testing.assert_array_equal(matrix.to_scipy().toarray(), weights)
    np.savetxt(tmp_path / "matrix", np.vstack([weights, weights[:1]]), **style)
    with pytest.raises(rv.FileFormatError, match="square"):
        rv.read_connectivity(tmp_path / "matrix")


def test_64_bit_mode_keeps_what_float32_cannot(read):
    with jax.enable_x64():
        assert read("a,b,1e-300\nb,a,16777217\n") == {("a", "b"): 1e-300, ("b", "a"): 2**24 + 1}


@pytest.mark.parametrize("size", [7, 64])
def test_blocks_may_end_anywhere(size, read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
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
    with pytest.raises(ValueError, match="rows is 'source'"):
        read(CLEAN, rows="source")
    for keyword, value in [("rows", "post"), ("sheet", 0), ("population", "a")]:
        with pytest.raises(rv.FileFormatError, match=f"{keyword}= does not apply"):
            read(CLEAN, **{keyword: value})
    with pytest.raises(rv.FileFormatError, match="unknown encoding"):
        read(CLEAN, encoding="nonsense")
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
