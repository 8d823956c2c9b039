"""Files that are damaged, too large, or of another kind."""

import sys

import h5py
import nir
import numpy as np
import pytest
from nir_reference import graph

import ranvier
from ranvier.nir import load, save

ONES = np.ones(2)


@pytest.fixture
def path(tmp_path):
    nodes = {"w": nir.Affine(np.eye(2), ONES), "late": nir.Delay(ONES)}
    nodes |= {"lif": nir.LIF(ONES, ONES, ONES, ONES)}
    nodes |= {"input": nir.Input(np.array([2])), "output": nir.Output(np.array([2]))}
    nir.write(tmp_path / "model.nir", graph("input>w>late>lif>output", **nodes))
    return tmp_path / "model.nir"


def refused(path, cause, **options):
    with pytest.raises(ranvier.FileFormatError, match=rf"model\.nir: .*{cause}"):
        load(path, 1, **options)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("nodes/lif/type", "Izhikevich", "node 'lif': its type is 'Izhikevich'"),
        ("nodes/lif/type", None, "lacks '/node/nodes/lif/type'"),
        ("nodes/lif/tau", None, "node 'lif' is damaged.*tau"),
        ("nodes/lif/refractory", ONES, "node 'lif' is damaged.*refractory"),
        ("nodes/lif/tau", [1, 0], "node 'lif': .*tau is 0"),
        ("nodes/lif/tau", [1, 1, 1], "node 'lif' is damaged.*same shape"),
        ("nodes/w/weight", [[1, np.nan], [0, 1]], "node 'w': weight is nan"),
        ("nodes/w/weight", [[1, 1e300], [0, 1]], "node 'w': weight is inf"),
        ("nodes/w/weight", np.eye(2) * 1j, "complex"),
        ("nodes/w/weight", np.eye(3), "node 'w': its weights"),
        ("nodes/w/bias", [1, 2, 3], "node 'w': bias has the shape"),
        ("nodes/w/bias", "none", "node 'w': bias holds"),
        ("nodes/late/delay", [1, -1], "node 'late': .* is -1"),
        ("nodes/late/delay", [1, 0.1], "node 'late': .*Shorten dt"),
        ("nodes/late/delay", [1, 1e12], "most of them in 'late'"),
        ("nodes/input/shape", [-2], "node 'input': shape"),
        ("nodes/output/shape", [3], "node 'output': it has the shape"),
        ("nodes/output", None, "names 'output'"),
        ("nodes/w", None, "names 'w'"),
        ("nodes/w", ONES, "damaged"),
        ("edges", [["input", "output"]], "no input reaches 'late'"),
        ("edges", [[1, 2]], "not pairs of names"),
        ("edges", [["input", "w" * 2000]], "1,024 letters"),
        ("nodes/w/bias", h5py.SoftLink("/node/nodes/lif/r"), "is a link"),
        ("nodes/w", h5py.ExternalLink("other.nir", "/node/nodes/w"), "is a link"),
    ],
)
def test_a_fault_is_named(path, place, value, cause):
    with h5py.File(path, "r+") as file:
        file["node"].pop(place, None)
        if value is not None:
            file["node"][place] = value
    refused(path, cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (10**6, 10**6), "chunks": (10, 10)}, "too many"),
        ({"shape": (2, 2)}, "never written"),
        ({"shape": (2, 2), "external": [("weights.bin", 0, 16)]}, "another file"),
    ],
)
def test_an_array_that_is_not_in_the_file_is_refused(path, options, cause):
    with h5py.File(path, "r+") as file:
        del file["node/nodes/w/weight"]
        file.create_dataset("node/nodes/w/weight", dtype="f4", **options)
    refused(path, cause)


def test_a_graph_that_holds_itself_is_refused(path):
    with h5py.File(path, "r+") as file:
        file["node/nodes/again"] = file["node"]
    refused(path, "32 deep")


def test_the_limit_can_be_set(path):
    refused(path, "Raise max_values=", max_values=20)
    assert load(path, 1, max_values=100).output_shape == (2,)


def test_other_files_are_refused(path):
    whole = path.read_bytes()
    for content, cause in [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\3\4" * 100, "signature"),
        *((whole[:size], "cut short") for size in range(100, len(whole), 2000)),
    ]:
        path.write_bytes(content)
        refused(path, cause)
    h5py.File(path, "w").close()
    refused(path, "not a NIR file")
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent.nir"), 1)


def test_a_table_of_texts_that_would_stall_hdf5_is_refused(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"GCOL") + 25] ^= 4  # The first text seems to end in the free space.
    path.write_bytes(content)
    refused(path, "bad table of texts")


def test_a_file_of_one_node_loads(path):
    nir.write(path, nir.Scale(np.array([2.0, 3.0])))
    net = load(path, 1)
    assert net.step(net.init(), ONES)[1].tolist() == [2, 3]


def test_a_missing_package_is_named(path, monkeypatch):
    net = load(path, 1)
    monkeypatch.setitem(sys.modules, "nir", None)
    for use in (lambda: load(path, 1), lambda: save(path, net)):
        with pytest.raises(ImportError, match="pip install nir"):
            use()
