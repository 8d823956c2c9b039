"""Checkpoints come back whole, or are refused."""

import collections
import dataclasses
import enum
import json
import os
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from stored_cases import (
    DENSE,
    Settings,
    State,
    assert_same,
    matrices,
    version_1,
    version_1_simulation,
)

import ranvier as rv

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def again(path, obj, **options):
    rv.save(path, obj)
    return rv.load(path, **options)


def edit(path, change=lambda manifest: None, **arrays):
    with np.load(path) as old:
        members = dict(old) | arrays
    manifest = json.loads(members["ranvier"].item())
    change(manifest)
    np.savez_compressed(path, **members | {"ranvier": np.array(json.dumps(manifest).encode())})


def test_everything_comes_back(path):
    assert_same(again(path, version_1(), classes=[Settings]), version_1())


def test_version_1_opens_for_ever():
    stored = rv.load(FIXTURES / "version_1.npz", classes=[Settings])
    assert_same(stored, version_1())
    np.testing.assert_array_equal(stored["matrices"][0].todense(), DENSE)
    assert_same(rv.load(FIXTURES / "version_1_simulation.npz"), version_1_simulation())


NETWORK = """
import sys, typing, jax, jax.numpy as jnp, ranvier

class State(typing.NamedTuple):
    v: jax.Array
    queue: typing.Any
    clock: typing.Any

def run(synapses, state, steps):
    def step(state, _):
        queue, due = state.queue.pop()
        v = 0.95 * state.v + due + 0.2 * ranvier.simulation.normal(7, state.clock, 50)
        spikes = v > 1
        queue = queue.send(spikes, synapses)
        return State(jnp.where(spikes, 0, v), queue, state.clock.tick()), spikes

    return ranvier.fused_scan(step, state, length=steps)

"""
CONTINUE = """
saved = ranvier.load(sys.argv[1])
ranvier.save(sys.argv[1], run(saved["synapses"], saved["state"], 630)[1])
"""


def test_a_run_continues_in_a_new_process_with_the_same_spikes(path):
    model, sim = {"__name__": "__main__"}, rv.simulation
    exec(NETWORK, model)
    matrix = rv.JITCUniformR((0.0, 0.15, 0.2, 1), shape=(50, 50)).tocsr()
    synapses = sim.DelayedMatrix.build(matrix, 1 + np.arange(matrix.nse) % 15)
    start = model["State"](jnp.zeros(50), sim.Queue.empty(50, 15), sim.Clock.at(2**32 - 400))
    unbroken = model["run"](synapses, start, 1000)[1]
    state = model["run"](synapses, start, 370)[0]
    assert state.queue.ring.any() and unbroken[370:].sum() > 100
    rv.save(path, {"synapses": synapses, "state": state})
    subprocess.run([sys.executable, "-c", NETWORK + CONTINUE, path], check=True)
    np.testing.assert_array_equal(rv.load(path), unbroken[370:])


def test_the_cases_cover_every_matrix_class():
    public = [getattr(rv, name) for name in rv.__all__]
    classes = {c for c in public if isinstance(c, type) and issubclass(c, rv.DataRepresentation)}
    bases = {rv.DataRepresentation, rv.FixedNumConn, rv.JITCMatrix, rv.JITCScalarMatrix}
    assert classes - bases == set(map(type, matrices()))


def test_every_element_type(path):
    names = ["bool", "int4", "uint4", "float8_e4m3fn", "float8_e5m2", "bfloat16", "float16"]
    names += ["int8", "uint16", "int64", "uint64", "float64", "complex64", "complex128"]
    arrays = [np.arange(6).reshape(2, 3).astype(jnp.dtype(name)).T for name in names]
    arrays.append(np.ones(2, [(f"neuron {i}", "f4") for i in range(900)]))
    arrays += [arrays[5][0, 1], np.array(["2020-01-01"], "M8[D]"), np.ones(2, ">f4,<i2")]
    with jax.enable_x64():
        arrays += [*map(jnp.asarray, arrays[: len(names)]), jnp.asarray(0.1), jnp.full(2, 2**40)]
        arrays.append(rv.CSR(([0.1], [0], [0, 1]), shape=(1, 1), indptr_dtype=np.int64))
        assert_same(again(path, arrays), arrays)
    with pytest.raises(rv.FileFormatError, match=r"run\.npz.*int64.*jax_enable_x64"):
        rv.load(path)
    assert_same(again(path, arrays[-2]), arrays[-2])  # It outlived the mode that made it.


def test_numpy_opens_it_and_shared_arrays_are_stored_once(path):
    matrix = rv.CSR.fromdense(DENSE)
    odd = {"ranvier": np.ones(1), "../a": np.ones(2), "___a": np.ones(3)}
    assert_same(again(path, odd), odd)
    assert not any(".." in name for name in zipfile.ZipFile(path).namelist())
    rv.save(path, {"W": matrix, "transposed": matrix.T})
    with np.load(path, allow_pickle=False) as plain:
        assert list(plain) == ["ranvier", "W/data", "W/indices", "W/indptr"]
        assert plain["W/data"].tolist() == [0.5, 2, -1, 4]
        assert json.loads(plain["ranvier"].item())["version"] == 1


def test_users_classes_are_never_imported(path, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    rv.save(path, State(1, 2))
    edit(path, lambda manifest: manifest["root"].update(module="trap"))
    stand_in = rv.load(path)
    assert type(stand_in) is not State and repr(stand_in) == "State(v=1, step=2)"
    assert type(rv.load(path)) is type(stand_in)
    assert rv.load(path, classes=[collections.namedtuple("State", "step v")]) == (2, 1)
    with pytest.raises(rv.FileFormatError, match="now has 'v, u'"):
        rv.load(path, classes=[collections.namedtuple("State", "v u")])
    for name in ("trap.State", "ranvier.save", "ranvier.XLACustomKernel"):
        edit(path, lambda m, name=name: m["root"].update({"type": "ranvier", "class": name}))
        with pytest.raises(rv.FileFormatError, match="newer release"):
            rv.load(path)
    with pytest.raises(rv.FileFormatError, match=r"stored_cases\.Settings.*classes="):
        again(path, Settings(1.0))


def test_two_classes_of_one_name_stay_apart(path):
    lif, adex = (collections.namedtuple("Cell", "v", module=name) for name in ("lif", "adex"))
    first, second = again(path, (lif(1), {"a": adex(2)}), classes=[lif])
    assert type(first) is lif and type(second["a"]).__module__ == "adex"


def test_what_cannot_be_stored_whole_is_refused(path):
    matrix, marked, cycle = rv.CSR.fromdense(DENSE), rv.CSR.fromdense(DENSE), []
    marked.note, deleted = "mine", jnp.ones(2) + 1
    base = type("Base", (), {"__slots__": ("note",)})
    slotted = dataclasses.make_dataclass("Slotted", ["x"], bases=(base,), slots=True)(1)
    slotted.note = "mine"
    cycle.append(cycle)
    deleted.delete()
    rv.save(path, "old")
    for value, cause in [
        (len, "no stored form"),
        ({1}, "no stored form"),
        (enum.IntEnum("Kind", "a").a, "no stored form"),
        (collections.defaultdict(int), "no stored form"),
        (np.ma.masked_array([1], [True]), "no stored form"),
        (type("Mine", (rv.CSR,), {}).fromdense(DENSE), "no stored form"),
        (np.array([{}]), "array of object"),
        (np.zeros(1, [("a", [("b", jnp.bfloat16, 2)])]), "array of"),
        (dataclasses.make_dataclass("Log", [], bases=(collections.deque,))(), "no stored form"),
        (slotted, "'note' is not one of its fields"),
        (marked, "'note' would be lost"),
        (jax.tree.map(lambda x: jnp.stack([x, x]), matrix), "not a valid matrix"),
        (cycle, "contains itself"),
        (deleted, "donated"),
    ]:
        with pytest.raises(TypeError, match=f"cannot store a/0.*{cause}"):
            rv.save(path, {"a": [value]})
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda matrix: rv.save(path, matrix))(matrix)
    with pytest.raises(TypeError, match="path first"):
        rv.save(matrix, path)
    assert rv.load(path) == "old" and os.listdir(path.parent) == [path.name]


def test_a_cut_or_a_flipped_bit_is_refused_or_harmless(path):
    obj = {"a": np.arange(5), "b": 1.5}
    rv.save(path, obj)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place])
        with pytest.raises(rv.FileFormatError, match=r"run\.npz"):
            rv.load(path)
        flipped = bytes([whole[place] ^ 1 << place % 8])
        path.write_bytes(whole[:place] + flipped + whole[place + 1 :])
        try:
            assert_same(rv.load(path), obj)
        except rv.FileFormatError as error:
            assert "run.npz" in str(error)


@pytest.mark.parametrize(
    ("change", "arrays", "cause"),
    [
        (lambda manifest: manifest.update(version=2), {}, "version 2, from a newer release"),
        (lambda manifest: manifest["root"].update(type="other"), {}, "newer release"),
        (lambda manifest: manifest["root"]["fields"].pop("shape"), {}, "damaged.*shape"),
        (lambda manifest: None, {"indices": np.int32([1, 3, 0, 9])}, r"indices\[3\] is 9"),
        (lambda manifest: None, {"data": np.array([print] * 4)}, "pickle"),
    ],
)
def test_a_file_that_is_not_as_written_is_refused(path, change, arrays, cause):
    rv.save(path, rv.CSR.fromdense(DENSE))
    edit(path, change, **arrays)
    with pytest.raises(rv.FileFormatError, match=rf"run\.npz: .*{cause}"):
        rv.load(path)


def test_a_huge_claim_and_a_foreign_archive_are_refused(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("ranvier.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(rv.FileFormatError, match="claims 80,000,000,000,128 bytes"):
        rv.load(path)
    np.savez(path, a=1)
    with pytest.raises(rv.FileFormatError, match=r"numpy\.load"):
        rv.load(path)


def test_a_full_disk_leaves_the_old_file(path):
    rv.save(path, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"nothing was changed.*run\.npz"):
            rv.save(path, np.ones(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert rv.load(path) == "old" and os.listdir(path.parent) == [path.name]


@pytest.mark.slow
def test_a_kill_leaves_the_old_file(path):
    rv.save(path, "old")
    program = """
import resource, signal, sys, numpy, ranvier
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Ends the process in the middle of a write.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
ranvier.save(sys.argv[1], numpy.ones(100_000))
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGXFSZ
    assert rv.load(path) == "old"


def test_links_and_modes_survive_and_folders_are_refused(path, tmp_path):
    rv.save(path, 1)
    path.chmod(0o640)
    (tmp_path / "latest").symlink_to(path)
    rv.save(tmp_path / "latest", 2)
    assert rv.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(IsADirectoryError):
        rv.save(tmp_path, 1)
    with pytest.raises(FileNotFoundError, match="absent/a"):
        rv.save(tmp_path / "absent/a", 1)
