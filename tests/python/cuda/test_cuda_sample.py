"""The sample of tools/gpu_check.py reaches every kernel.

Run as a program, this file runs the sample with the CPU in the GPU's place, and notes each call of
a primitive. It then lowers that call for CUDA, and runs its handler on the stand-in driver, which
names the kernels that are launched. Shapes and types choose the kernels, so none needs to run.
"""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import stand_in_gpu

import ranvier

ROOT = stand_in_gpu.ROOT
sys.path.append(str(ROOT / "tools"))

import gpu_check_sample as sample  # noqa: E402
import gpu_check_worker  # noqa: E402

# All that write a kernel's entry point. `every_kernel` reads each.
EMITTERS = {"cuda/program.cc", "fuse/cuda/emit.cc", "layout/cuda.cc", "pararnn/cuda.cc"}


def found_in(pattern, files):
    texts = [path.read_text() for path in ROOT.glob(files)]
    found = {name for text in texts for name in re.findall(pattern, text)}
    assert found, (pattern, files)
    return found


def every_kernel():
    on_jobs = found_in(r"void (\w+)\((?:const )?Job<\w+>&", "include/ranvier/cuda/*.h")
    kernels = on_jobs & found_in(r'"(\w+)"', "src/cuda/plan*.cc")
    # Outside a fused loop, JAX leaves a product of two plain matrices to XLA.
    kernels -= {"push_values_dense", "pull_values_dense"}
    kernels |= found_in(r"ranvier_(\w+)\(const ", "src/fuse/cuda/emit.cc")
    for name in found_in(r'"ranvier_(\w+)"', "src/layout/cuda.cc"):
        kernels |= {f"{name}{size}" for size in (1, 2, 4, 8, 16)} if name[-1] == "_" else {name}
    kernels |= found_in(r'"(scan_\w+)<', "src/pararnn/cuda.cc")
    cells = found_in(r'"(\w+Step)"', "src/pararnn/cuda.cc")
    return kernels | {f"{cell}_{way}" for cell in cells for way in ("forward", "backward")}


def test_the_sample_names_every_kernel():
    sources = (ROOT / "src").rglob("*.cc")
    emitters = [path for path in sources if r"extern \"C\" __global__" in path.read_text()]
    assert {path.relative_to(ROOT / "src").as_posix() for path in emitters} == EMITTERS
    assert set(" ".join(sample.BUILT_IN.values()).split()) == every_kernel()


@pytest.mark.slow
def test_each_test_of_the_sample_launches_its_kernels(tmp_path):
    stand_in_gpu.build(tmp_path)
    run = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    launched = json.loads((tmp_path / "launched.json").read_text())
    missed = {
        test: set(names.split()) - set(launched[test]) for test, names in sample.BUILT_IN.items()
    }
    assert not {test: names for test, names in missed.items() if names}
    assert set().union(*launched.values()) == every_kernel()


class NamingGpu(stand_in_gpu.StandInGpu):
    """Notes each kernel's name, and runs a function that does nothing in its place."""

    def __init__(self, folder):
        super().__init__(folder)
        self.launched = set()

    def _find_kernel(self, source, name):
        name = name.decode().removeprefix("ranvier_")
        if scan := re.search(r"(scan_\w+)<", source.decode()) if name == "recurrence" else None:
            name = scan[1]
        elif name == "recurrence":
            cell, backward = re.search(r"(\w+Step)>.*, (\w+)\);", source.decode()).groups()
            name = f"{cell}_{'backward' if backward in ('1', 'true') else 'forward'}"
        self.launched.add(name)
        return ctypes.cast(ctypes.CDLL(None).sched_getcpu, ctypes.c_void_p).value


def calls_in(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith("ranvier"):
            yield equation
        else:
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from calls_in(inner)


class Replay:
    """A plugin of pytest."""

    def __init__(self, gpu):
        self.gpu, self.launched = gpu, {}

    def pytest_collection_modifyitems(self, items):
        missing = set(sample.ALL) - {item.nodeid for item in items}
        assert not missing, f"tools/gpu_check_sample.py names tests that do not exist: {missing}"
        (packed,) = (item for item in items if item.nodeid == sample.PACKED_ELEMENTS)
        self._call_as_a_cpu_kernel(packed)
        items[:] = [item for item in items if item.nodeid in sample.BUILT_IN and item is not packed]

    def _call_as_a_cpu_kernel(self, item):
        """This user's kernel is host code, so it runs here if it is handed the driver's stream."""
        module = ranvier.load_cpp_inline("packed", item.module.PACKED.replace("stream", "queue"))
        x, queue = np.zeros(1000, np.uint8), self.gpu._driver.start(self.gpu._find)
        module.gather(x, outs=x[:500], queue=queue, **item.callspec.params).block_until_ready()
        self.launched[item.nodeid] = sorted(self.gpu.launched)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        from jax._src.interpreters import mlir

        lower, calls = mlir.lower_jaxpr_to_module, {}

        def note(name, jaxpr, **options):
            calls.update({str(call): call for call in calls_in(jaxpr)})
            return lower(name, jaxpr, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mlir, "lower_jaxpr_to_module", note)
            yield
        self.gpu.launched.clear()
        calls = list(calls.values())
        operands = [[np.zeros(x.aval.shape, x.aval.dtype) for x in call.invars] for call in calls]

        def replay(operands):
            return [
                c.primitive.bind(*xs, **c.params) for c, xs in zip(calls, operands, strict=True)
            ]

        with pytest.MonkeyPatch.context() as patch:
            # A callback lowers only with a real GPU.
            patch.setattr(jax, "pure_callback", lambda _, x, *a, **k: np.zeros(x.shape, x.dtype))
            self.gpu.run(replay, operands)
        self.launched[item.nodeid] = sorted(self.gpu.launched)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    plugin = Replay(NamingGpu(folder))
    gpu_check_worker.use_the_cpu_as_the_gpu()
    files = {str(ROOT / test.partition("::")[0]) for test in sample.ALL}
    status = pytest.main(["-q", "--tb=line", "-p", "no:cacheprovider", *files], plugins=[plugin])
    (folder / "launched.json").write_text(json.dumps(plugin.launched))
    sys.exit(status)
