"""`ranvier doctor --check`, and what it and tools/gpu_check.py say where a GPU cannot be used."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ranvier
from ranvier._cli import main
from ranvier._fuse.program import Program
from ranvier._runtime import backends, cuda
from ranvier._selftest import checks, references
from ranvier.models._networks import coba

ROOT = Path(__file__).parents[2]


@pytest.fixture
def doctor(monkeypatch, capsys):
    """Runs the checks of these names, or all. Gives the exit status, and each one's line."""

    def run(*names):
        chosen = {name: check for name, check in checks.Checks("cpu") if name in names or not names}
        monkeypatch.setattr(checks.Checks, "__iter__", lambda _: iter(chosen.items()))
        status = main(["doctor", "--check"])
        lines = capsys.readouterr().out.splitlines()[-len(chosen) - 1 : -1]
        return status, {
            n: line.removeprefix(n).strip() for n, line in zip(chosen, lines, strict=True)
        }

    return run


def test_every_check_passes_on_the_native_kernels(doctor):
    status, lines = doctor()
    assert status == 0 and all(line.startswith("ok ") for line in lines.values()), lines
    assert "4 x ranvier_cpu_product" in lines["W @ x, JITCNormalR"]
    rate, microseconds = map(float, re.findall(r"[\d.]+", lines["Fused COBA, one second"]))
    assert 19 <= rate <= 24 and microseconds > 0


def test_a_lost_event_fails_and_the_other_checks_go_on(doctor, monkeypatch):
    wrap = ranvier.BinaryArray

    def without_the_first(x):
        return wrap(x.ravel().at[x.ravel().argmax()].set(False).reshape(x.shape))

    monkeypatch.setattr(ranvier, "BinaryArray", without_the_first)
    wrong = "W @ x, CSR", "x @ W, JITCScalarR", "Plasticity, Dense", "Delays"
    status, lines = doctor(*wrong, "Packed, listed and graded events")
    assert status == 1 and lines.pop("Packed, listed and graded events").startswith("ok ")
    assert all(re.match(r"FAILED .* differs in .* should be", line) for line in lines.values())


def test_plain_jax_in_place_of_the_kernels_fails(doctor):
    ranvier.config.set_backend("cpu", "jax_raw")
    try:
        status, lines = doctor("x @ W, CSR")
    finally:
        ranvier.config.clear_backends()
    assert status == 1 and "0 of 4 calls of ranvier_cpu_product" in lines["x @ W, CSR"]


def test_a_network_that_is_one_step_off_fails_though_its_rate_is_right(doctor, monkeypatch):
    monkeypatch.setattr(coba, "_CELLS", dataclasses.replace(coba._CELLS, refractory=4.9))
    status, lines = doctor("Fused COBA, 4,000 neurons")
    assert status == 1 and "and the threshold is -50" in lines["Fused COBA, 4,000 neurons"]


@pytest.mark.parametrize("got", [[1, np.nan], [1, np.inf], [[1, 2]], [1, 2.001]])
def test_no_wrong_result_passes_for_right(got):
    with pytest.raises(references.WrongResultError):
        references.error_of(got, [1, 2], checks.TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("probability", [0.001, 0.025, 0.499])
def test_the_reference_draws_the_generated_matrix(probability):
    seed, shape = 2**40 + 5, (9, 300_000)
    stored = ranvier.JITCUniformR((0.0, 1.0, probability, seed), shape=shape).tocsr().to_scipy()
    rows, cols, words = references.generated_entries(seed, probability, np.arange(9), shape[1])
    order = np.lexsort([cols, rows])
    np.testing.assert_array_equal(cols[order], stored.indices)
    np.testing.assert_array_equal(references.uniform_draws(words[order]), stored.data)


@pytest.mark.slow
@pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")
def test_each_check_of_a_gpu_lowers_to_the_calls_that_it_asks_for(monkeypatch):
    class Lowered(Exception):
        pass

    def lower(_, function, args, handler, calls):
        text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
        # Equal calls are lowered once, as a function.
        assert f"custom_call @{handler.format('cuda')}" in text and "ranvier_cpu" not in text
        raise Lowered

    monkeypatch.setattr(checks.Checks, "_compile", lower)
    monkeypatch.setattr(backends, "runs_natively", lambda *_: True)
    monkeypatch.setattr(Program, "load_on_gpus", lambda own: own.gpu_plan().counts["scratch_bytes"])
    monkeypatch.setenv("RANVIER_COMPUTE_CAPABILITIES", "9.0")
    for _, check in checks.Checks("cuda"):
        with pytest.raises((Lowered, ranvier.NvccNotFoundError)):
            check()


def test_a_cuda_plugin_that_cannot_start_is_a_gpu_that_cannot_be_used(monkeypatch, capsys):
    def fail():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr(jax, "default_backend", fail)
    monkeypatch.setattr(cuda, "unavailable_reason", lambda: "The CUDA driver is too old.")
    assert main(["doctor", "--check"]) == 1 and "too old" in capsys.readouterr().err


def test_a_platform_needs_the_check(capsys):
    assert main(["doctor", "--platform", "gpu"]) == 2 and "add --check" in capsys.readouterr().err


def driver_in(folder, lacks=None, devices=1):
    """A libcuda.so.1 whose GPUs are sm_99, and whose other functions do nothing."""
    bodies = {
        "cuDeviceGetCount": f"*out = {devices};",
        "cuDeviceGetAttribute": "*out = 9;",
        "cuDriverGetVersion": "*out = 13000;",
    }
    names = set(
        re.findall(r'"(cu[A-Z]\w+)"', (ROOT / "src/toolchain/cuda_driver.cc").read_text())
    ) - {lacks}
    source = "".join(f"int {n}(int* out) {{ {bodies.get(n, '')} return 0; }}\n" for n in names)
    command = [os.environ.get("CXX", "g++"), "-xc", "-", "-shared", "-fPIC", "-o", "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)


FAULTS = {
    "no GPU": ({"devices": 0}, {}, "No GPU is visible. Check CUDA_VISIBLE_DEVICES"),
    "old driver": ({"lacks": "cuCtxGetId"}, {}, "The CUDA driver is too old"),
    "no NVRTC": ({}, {"RANVIER_NVRTC": "/absent.so"}, "No usable NVRTC was found. Install jax"),
    "no CUDA in JAX": ({}, {}, "JAX does not use it. Install jax"),
}
ASKING = {
    "option": ("-m ranvier doctor --check --platform gpu", {}),
    "variable": ("-m ranvier doctor --check", {"JAX_PLATFORMS": "cuda"}),
    "gpu-check": ("tools/gpu_check.py --out {}", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("asking", ASKING)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_gpu_that_cannot_be_used_fails_with_the_cause_and_remedy(fault, asking, tmp_path):
    (driver, variables, message), (words, choice) = FAULTS[fault], ASKING[asking]
    if fault == "no CUDA in JAX" and not cuda.locate_nvrtc():
        pytest.skip("needs nvidia-cuda-nvrtc")
    driver_in(tmp_path, **driver)
    environment = os.environ | variables | choice | {"LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, *(word.format(tmp_path) for word in words.split())]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    output = run.stdout + run.stderr
    assert run.returncode == 1 and "Traceback" not in output, output
    assert message in output.partition(" GPU can be checked. ")[2]
