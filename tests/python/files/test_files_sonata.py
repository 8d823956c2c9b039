"""SONATA's edge files, with their tables of edge types."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import ranvier as rv

SAMPLE = Path(__file__).parents[3].parent / "shared/data/sonata/tw_v1_edges.h5"
TYPES = """edge_type_id population query syn_weight weight_function
100 in_to_v1 "a == 1" 0.5 wmax
101 in_to_v1 * NULL NULL
100 v1_to_v1 * -2 wmax
"""
DATASETS = {
    "in_to_v1/source_node_id": [0, 0, 10, 0],
    "in_to_v1/target_node_id": [0, 2, 0, 0],
    "in_to_v1/edge_type_id": [100, 101, 100, 100],
    "in_to_v1/edge_group_id": [0, 1, 1, 0],
    "in_to_v1/edge_group_index": [1, 1, 0, 0],
    "in_to_v1/0/nsyns": [3, 5],
    "in_to_v1/1/syn_weight": [0.25, 7.0],
    "v1_to_v1/source_node_id": [2],
    "v1_to_v1/target_node_id": [10],
    "v1_to_v1/edge_type_id": [100],
    "v1_to_v1/0/nsyns": [4],
}
NAMES = ["in:0", "in:10", "v1:0", "v1:2", "v1:10"]


@pytest.fixture
def read(tmp_path):
    def read(changes=None, types=TYPES, **options):
        if types:
            (tmp_path / "net_edge_types.csv").write_text(types)
        with h5py.File(tmp_path / "net_edges.h5", "w") as file:
            for name, values in (DATASETS | (changes or {})).items():
                attributes = file.create_dataset(f"edges/{name}", data=values).attrs
                if name.endswith("node_id"):
                    is_input = name == "in_to_v1/source_node_id"
                    attributes["node_population"] = np.bytes_("in") if is_input else "v1"
        matrix, names = rv.read_connectivity(tmp_path / "net_edges.h5", **options)
        return names, matrix.to_scipy().toarray()

    return read


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (None, [4, 7, 0.25, -8]),
        ("syn_weight", [1, 7, 0.25, -2]),
        ("nsyns", [8, 1, 1, 4]),
        (False, [2, 1, 1, 1]),
    ],
)
def test_groups_override_types_and_populations_stay_apart(weight, expected, read):
    dense = np.zeros((5, 5))
    dense[[0, 0, 1, 3], [2, 3, 2, 4]] = expected
    names, matrix = read(weight=weight)
    assert names == NAMES and matrix.tolist() == dense.tolist()


def test_one_population_and_a_table_saved_by_a_spreadsheet(read, tmp_path):
    (tmp_path / "types").write_text("Types\r\nEdge_Type_Id;syn_weight\r\n\r\n100;1,5\r\n;\r\n")
    names, matrix = read(population="v1_to_v1", edge_types=tmp_path / "types")
    assert names == NAMES[3:] and matrix.tolist() == [[0, 6], [0, 0]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"types": None}, "edge 0 of 'in_to_v1' has no 'syn_weight'.*edge_types="),
        ({"types": TYPES.replace("wmax", "gaussian")}, "'gaussian'. Pass weight="),
        ({"types": TYPES + "100 in_to_v1 * 1 wmax"}, "repeats an edge_type_id"),
        ({"types": TYPES.replace("0.5", "x")}, "type 100: the syn_weight 'x'"),
        ({"types": TYPES.replace('"', "")}, "'100' does not have 5 cells"),
        ({"weight": "conductance"}, "no 'conductance'"),
        ({"population": "v1"}, "one of 'in_to_v1', 'v1_to_v1'"),
        ({"pre": 0}, "pre= does not apply"),
        ({"changes": {"in_to_v1/edge_group_index": [1, 2, 0, 0]}}, "damaged"),
        ({"changes": {"in_to_v1/edge_group_index": [1, -1, 0, 0]}}, "negative"),
        ({"changes": {"in_to_v1/edge_type_id": [100]}}, "damaged"),
        ({"changes": {"v1_to_v1/target_node_id": [1, 2]}}, "damaged"),
        ({"changes": {"v1_to_v1/target_node_id": [-1]}}, "negative"),
        ({"changes": {"v1_to_v1/target_node_id": [1.5]}}, "float64"),
        ({"changes": {"v1_to_v1/0/nsyns": [np.nan]}}, "edge 0 .* not a finite"),
    ],
)
def test_refused_with_the_cause(arguments, cause, read):
    with pytest.raises(rv.FileFormatError, match=cause):
        read(**arguments)


def test_signs_that_only_the_models_know_are_not_lost(read):
    types = "edge_type_id syn_weight dynamics_params sign\n100 2 pv.json -1\n101 2 e.json 1\n"
    with pytest.raises(rv.FileFormatError, match=r"'pv.json'. Pass weight='nsyns\*syn_weight'"):
        read(types=types)
    assert read(types=types, weight="nsyns*syn_weight*sign")[1][3, 4] == -8
    assert read(types=types.replace("100 2", "100 -2"))[1][3, 4] == -8


def test_another_or_a_cut_hdf5_file(tmp_path):
    with h5py.File(path := tmp_path / "nodes.h5", "w") as file:
        file["nodes/v1/node_id"] = [0]
    with pytest.raises(rv.FileFormatError, match="without SONATA's group /edges"):
        rv.read_connectivity(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(rv.FileFormatError, match="cut short"):
        rv.read_connectivity(path)


@pytest.mark.skipif(not SAMPLE.exists(), reason="the public sample is not here")
def test_the_public_sample():
    matrix, names = rv.read_connectivity(SAMPLE)
    assert names == [f"tw:{i}" for i in range(30)] + [f"v1:{i}" for i in range(300)]
    expected = np.zeros((330, 330))
    with h5py.File(SAMPLE) as file:
        keys = "source_node_id", "target_node_id", "edge_type_id"
        pre, post, kinds = (file[f"edges/tw_to_v1/{key}"][:] for key in keys)
    np.add.at(expected, (pre, 30 + post), 5 * np.where(kinds == 100, 0.01, 0.02))
    np.testing.assert_array_equal(matrix.to_scipy().toarray(), expected.astype(np.float32))


def test_attributes_become_columns(read, tmp_path):
    read()
    W, _ = rv.read_connectivity(tmp_path / "net_edges.h5", columns=["syn_weight", "edge_type_id"])
    assert W.data.tolist() == [2.5, 1.5, 7, 0.25, -8]
    assert W.columns["syn_weight"].tolist() == [0.5, 0.5, 7, 0.25, -2]
    assert W.columns["edge_type_id"].tolist() == [100, 100, 101, 100, 100]
    with pytest.raises(rv.FileFormatError, match="has no 'delay'"):
        read(columns=["delay"])
