"""Matrix Market, SciPy's .npz, Parquet and Feather, against their own libraries."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse

import ranvier as rv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MARKET = Path(__file__).parents[3].parent / "shared/data/matrix_market"
BANNER = "%%MatrixMarket matrix coordinate real general\n"
SQUARE = np.random.default_rng(0).integers(-2, 3, (5, 5)) / 4
IDS = [720575940612345678, 720575940612345679]
WRITERS = [pyarrow.parquet.write_table, pyarrow.feather.write_feather]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "wiring"


def dense(path, **options):
    return rv.read_connectivity(path, **options)[0].to_scipy().toarray()


def refused(path, cause):
    with pytest.raises(rv.FileFormatError, match=f"{path.name}: .*{cause}"):
        rv.read_connectivity(path)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("matrix", [SQUARE[:3], SQUARE + SQUARE.T, SQUARE - SQUARE.T, 0 * SQUARE])
def test_matrix_market_as_scipy_writes_it(form, matrix, path):
    with gzip.open(path, "wb") as file:
        scipy.io.mmwrite(file, form(matrix), comment="1 2 3")
    np.testing.assert_array_equal(dense(path), matrix)
    assert rv.read_connectivity(path)[1] == list("12345")


def test_matrix_market_with_unsigned_integers_or_as_r_writes_numbers(path):
    with path.open("wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(np.uint32([[0, 5], [1, 0]])))
    assert "unsigned-integer" in path.read_text()
    assert dense(path).tolist() == [[0, 5], [1, 0]] and dense(path, rows="post")[0, 1] == 1
    path.write_text(BANNER + "1e+05 2 2\n1e+05 1 3\n7 2 4\n")
    assert dense(path)[[99999, 6]].tolist() == [[3, 0], [0, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BANNER + "2000000000 2 1\n1 1 1\n", "2,000,000,000 neurons, and the limit"),
        (BANNER + "2 2 99999999999\n1 1 1\n", "edges, and the limit"),
        (BANNER.replace("coordinate", "array") + "99999 99999\n1\n", "edges, and the limit"),
        (BANNER + "2 2 1\n1 1 1\n2 2 1\n", "promises 1 entries, but 2"),
        (BANNER + "2 2 1\n0 1 1\n", "line 3: the row '0'"),
        (BANNER + "2 2 1\n1 1 1x\n", "line 3: the weight '1x'"),
        (BANNER + "2 2 1\n1 1 1 0\n", "line 3: .* 4 cells"),
        (BANNER + "2 -2 1\n", "line 2: .* should be the size"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n", "both ways"),
        ("2 2 1\n1 1 1\n", "not a valid banner"),
    ],
)
def test_a_bad_matrix_market_file(text, cause, tmp_path):
    (tmp_path / "a.mtx").write_text(text)
    refused(tmp_path / "a.mtx", cause)


@pytest.mark.skipif(not MARKET.exists(), reason="the public samples are not here")
def test_the_public_matrix_market_samples():
    causes = {
        "eye3_complex": "complex",
        "invalid_bad_banner": "line 1: .* banner",
        "invalid_bad_value": "line 3: the weight 'not_a_double'",
        "invalid_indices_out_of_range_1": "line 5: the row '5000'",
        "invalid_truncated_lines": "truncated",
    }
    for path in MARKET.rglob("*.mtx"):
        if path.stem in causes:
            refused(path, causes.pop(path.stem))
        else:
            expected = scipy.sparse.coo_array(scipy.io.mmread(path, spmatrix=False)).toarray()
            np.testing.assert_array_equal(dense(path), expected.astype(np.float32))
    assert not causes


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipys_npz(form, tmp_path):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_array(SQUARE[:3]).asformat(form))
    np.testing.assert_array_equal(dense(tmp_path / "a.npz"), SQUARE[:3])
    assert rv.read_connectivity(tmp_path / "a.npz")[1] == list("01234")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [10**12, 2]}, "the limit"),
        ({"indices": [0, 10**6]}, "damaged"),
        ({"indices": [0.5, 1]}, "damaged"),
        ({"indptr": [0, 9, 0]}, "damaged"),
        ({"indptr": [0, 1, 1]}, "damaged"),
        ({"data": [1, np.nan]}, "row 1, column 1: the weight nan"),
        ({"data": [1, 1j]}, "complex"),
        ({"data": [1, print]}, "pickle"),
        ({"ranvier": 1}, "ranvier.load"),
    ],
)
def test_a_bad_npz(change, cause, tmp_path):
    good = {"format": b"csr", "shape": [2, 2], "data": [1, 2], "indices": [0, 1]}
    np.savez(tmp_path / "a.npz", **good | {"indptr": [0, 1, 2]} | change)
    refused(tmp_path / "a.npz", cause)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "ids",
    [
        pa.array(IDS),
        pa.array(IDS, pa.uint64()),
        pa.array([7.0, 10.0]),
        pa.array(["NA", "é"], pa.large_string()),
        pa.array(["007", "7"]).dictionary_encode(),
    ],
)
def test_typed_columns(write, ids, path):
    ends = {"Post_root_id": ids.take([1, 0, 1]), "pre_root_id": ids.take([0, 0, 0])}
    write(pa.table({"syn_count": [1, 2, 4], "x": [0.5, None, 1], **ends}), path)
    matrix, names = rv.read_connectivity(path)
    assert names == [str(id_).removesuffix(".0") for id_ in ids.to_pylist()]
    assert matrix.to_scipy().toarray().tolist() == [[2, 5], [0, 0]]
    assert dense(path, weight=False).tolist() == [[1, 2], [0, 0]]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pre": [1.0, float(IDS[0])]}, "row 2: the id 7.2.*rounded"),
        ({"post": [1, None]}, "row 2: 'post' is null"),
        ({"weight": [1, 1e300]}, "row 2: the weight 1e\\+300"),
        ({"weight": ["1", "x"]}, "row 2: the weight 'x'"),
        ({"pre": [[1], [2]]}, "'pre' holds list"),
        ({"synapses": [1, 2]}, "weight="),
    ],
)
def test_bad_typed_columns(write, change, cause, path):
    write(pa.table({"pre": [1, 2], "post": [2, 1], "weight": [1, 1]} | change), path)
    refused(path, cause)


@pytest.mark.parametrize("write", [*WRITERS, None])
def test_a_binary_file_that_is_cut_short(write, tmp_path):
    path = tmp_path / "a.npz"
    if write:
        write(pa.table({"pre": [1, 2], "post": [2, 1]}), path)
    else:
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(SQUARE))
    whole = path.read_bytes()
    for length in range(8, len(whole), 41):
        path.write_bytes(whole[:length])
        refused(path, "cut short")
