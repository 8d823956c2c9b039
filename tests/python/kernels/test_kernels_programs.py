"""One program never stands in for another: by keywords, or in another process."""

import collections
import dataclasses
import decimal
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ranvier
from ranvier._runtime import native

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Settings:
    value: object
    note: object = dataclasses.field(default=0, compare=False)


class FrozenDict(dict):
    def __hash__(self):
        return hash(frozenset(self.items()))


EQUAL_KEYWORDS = [
    *(1, 1.0, True, np.float32(1), np.int8(1), 0.0, -0.0, np.float32(0), np.float32(-0.0)),
    *((1,), (1.0,), (True,), ((1, (0.0,)),), ((1, (-0.0,)),), (1, 2), Pair(1, 2), Pair(1.0, 2)),
    *(frozenset([1]), frozenset([1.0]), FrozenDict(a=1), FrozenDict(a=1.0), FrozenDict({1: 2})),
    *(FrozenDict({True: 2}), Settings(1), Settings(1.0), Settings(1, [2]), range(0), range(2, 2)),
    *(decimal.Decimal("1.0"), decimal.Decimal("1.00")),
]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_keywords_that_compare_equal_get_their_own_code(is_compiled):
    spelled = [repr(keyword) for keyword in EQUAL_KEYWORDS]
    op = ranvier.XLACustomKernel(f"spelling_{is_compiled}")
    op.def_kernel("jax", "cpu", lambda outs, k: lambda x: [x + spelled.index(repr(k))])
    keywords = EQUAL_KEYWORDS if is_compiled else EQUAL_KEYWORDS[5:12]

    def each(x):
        return [op(x, outs=x, k=keyword) for keyword in keywords]

    found = (jax.jit(each) if is_compiled else each)(np.int32(0))
    assert [spelled[index] for index in found] == list(map(repr, keywords))


def test_the_same_keywords_share_a_program():
    generated = []
    op = ranvier.XLACustomKernel("shared")
    op.def_kernel("jax", "cpu", lambda outs, **k: generated.append(k) or (lambda x: [x]))
    for _ in range(2):
        info = jax.ShapeDtypeStruct((2,), np.float32)
        op(np.int32(0), outs=np.int32(0), k=Settings((1.0, np.float32(2), info)), f=print)
    assert len(generated) == 1


def test_two_operations_of_one_name_keep_their_own_code():
    first = ranvier.XLACustomKernel("namesake")
    with pytest.warns(UserWarning, match="already registered"):
        second = ranvier.XLACustomKernel("namesake")
    first.def_kernel("jax", "cpu", lambda outs: lambda x: [x + 1])
    second.def_kernel("jax", "cpu", lambda outs: lambda x: [x + 2])
    assert jax.jit(lambda x: (first(x, outs=x), second(x, outs=x)))(0) == (1, 2)


def test_every_handler_is_registered_by_the_import():
    sources = "".join(
        path.read_text() for path in Path(__file__).parents[3].glob("src/**/xla/*.cc")
    )
    handlers = re.findall(r"RANVIER_EXPORT XLA_FFI_Error\* (\w+)\(", sources)
    assert sorted(handlers) == sorted(native.HANDLERS["cpu"] + native.HANDLERS["CUDA"])


def run(code, folder, *arguments, **environment):
    (folder / "script.py").write_text(code)
    command = [sys.executable, "script.py", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_exported_operators_run_after_the_import_alone(tmp_path):
    pytest.importorskip("flatbuffers")
    from ranvier import layout, pararnn

    stored = ranvier.CSR.fromdense(np.arange(16, dtype="f").reshape(4, 4))
    generated = ranvier.JITCScalarR((2.0, 0.5, 3), shape=(4, 4))
    cell = pararnn.GRUDiagMH(2, 4, mode="fused")

    def function(x):
        events = ranvier.BinaryArray(x)
        looped = ranvier.fused_scan(
            lambda v, _: (v + ranvier.BinaryArray(v) @ stored, None), x, length=2
        )
        return (
            (events @ stored + events @ generated + generated.todense() @ x + looped[0])
            + events.bitpack() @ stored
            + layout.roll(x, 1)
            + cell(x.reshape(1, 2, 2))[0, -1]
            + pararnn.parallel_rnn(
                lambda h, x: 0.5 * h + x, x.reshape(1, 4, 1), state_dim=1
            ).ravel()
        )

    x = np.float32([1, 0, 1, 0])
    allowed = [jax.export.DisabledSafetyCheck.custom_call(name) for name in native.HANDLERS["cpu"]]
    exported = jax.export.export(jax.jit(function), disabled_checks=allowed)(x)
    (tmp_path / "program").write_bytes(exported.serialize())
    code = """
import jax, numpy as np, ranvier
assert not jax._src.xla_bridge.backends_are_initialized()
program = jax.export.deserialize(bytearray(open("program", "rb").read()))
print(*program.call(np.float32([1, 0, 1, 0])).tolist())
"""
    np.testing.assert_allclose(np.float32(run(code, tmp_path).split()), function(x), rtol=1e-6)


NUMBA = """
import sys, jax, numba, numpy as np, ranvier

def times(factor, table):
    @numba.njit
    def helper(x):
        return factor * table[int(x)]

    @numba.njit
    def kernel(x, y):
        y[0] = helper(x[0])

    return jax.jit(ranvier.numba_kernel(kernel, x))

x = np.float32([1])
if sys.argv[1] == "write":
    allowed = [jax.export.DisabledSafetyCheck.custom_call("ranvier_native_kernel")]
    exported = jax.export.export(times(2, np.float32([0, 3])), disabled_checks=allowed)(x)
    open("program", "wb").write(exported.serialize())
    assert times(2, np.float32([0, 3]))(x) == 6
    sys.exit()
program = jax.export.deserialize(bytearray(open("program", "rb").read()))
for factor, entry in ((5, 3), (2, 4), (2, 3)):
    assert times(factor, np.float32([0, entry]))(x) == factor * entry
    try:
        print(program.call(x)[0])
    except Exception as error:
        print("another process" in str(error))
"""


@pytest.mark.slow
def test_a_stored_program_runs_its_own_numba_kernel_or_none(tmp_path):
    pytest.importorskip("flatbuffers")
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    run(NUMBA, tmp_path, "write", **cache)
    assert run(NUMBA, tmp_path, "read", **cache).split() == ["True", "True", "6.0"]


def test_cuda_source_is_loaded_again_when_a_header_changes(tmp_path):
    source = f'#include "{tmp_path}/v.h"\n__global__ void get(float* y) {{ *y = V; }}'
    digests = set()
    for value in (1, 2):
        (tmp_path / "v.h").write_text(f"#define V {value}\n")
        op = ranvier.XLACustomOp(gpu_kernel=source, outs=[np.float32(0)])
        traced = jax.jit(op, static_argnames=("grid", "block")).trace(grid=1, block=1)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        digests.update(re.findall(r'digest = "(\w+)"', text))
    assert len(digests) == 2
