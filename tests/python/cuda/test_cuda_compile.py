"""What needs NVRTC but no GPU: compiling the kernels, their cache, and lowering to them."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from cuda_cases import CASES, PER_SYNAPSE, PULL, PUSH, TILED, Case

import ranvier
from ranvier._product import lowering, primitive
from ranvier._product.spec import Format, Reading, WeightKind
from ranvier._runtime import backends, cuda

needs_nvrtc = pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")

# Every kernel, and every outlet, at least once.
SAMPLE = [
    Case(PUSH, options=("delays", "permutation")),
    Case(PUSH, Format.FIXED, Reading.VALUES, batch=33, dtype="float16"),
    Case(PUSH, Format.COORDINATE, Reading.BITS, dtype="float64", options=("listed",)),
    Case(PUSH, Format.GENERATED, weight_kind=WeightKind.NORMAL, groups=2),
    Case(PULL, col_reading=Reading.EVENTS, cols=999, index="int64"),
    Case(PULL, Format.DENSE, col_reading=Reading.NONZERO, event="int8", dtype="bfloat16"),
    Case(PULL, Format.GENERATED, col_reading=Reading.EVENTS, weight_kind=WeightKind.SHARED),
    Case(PER_SYNAPSE, row_reading=Reading.VALUES, batch=5),
    Case(PER_SYNAPSE, Format.COORDINATE, batch=5, options=("accumulate", "bounded")),
    TILED[0],
]


@pytest.fixture
def cache(tmp_path):
    ranvier.set_cache_dir(tmp_path)
    yield tmp_path
    ranvier.set_cache_dir(None)


def build(case, architecture, cache):
    """Compiles a case, and returns the file that this added to the cache."""
    before = set(cache.glob("*/*.cubin"))
    size = cuda.compile_product(lowering.signature(*case.draw()), architecture)
    (added,) = set(cache.glob("*/*.cubin")) - before
    assert added.stat().st_size == size
    return added


def assert_compiles(case, architecture, cache):
    image = build(case, architecture, cache).read_bytes()
    assert image.startswith(b"\x7fELF")
    assert b"ranvier_begin_product" in image


@needs_nvrtc
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_a_sample_of_variants_compiles(case, architecture, cache):
    assert_compiles(case, architecture, cache)


@needs_nvrtc
@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_variant_compiles(case, cache):
    for architecture in (80, 90):
        assert_compiles(case, architecture, cache)


@needs_nvrtc
def test_the_cache_is_reused_and_survives_damage(cache):
    file = build(Case(), 90, cache)
    image, made = file.read_bytes(), file.stat().st_mtime_ns
    other_size = lowering.signature(*Case(rows=50, cols=70).draw())
    cuda.compile_product(other_size, 90)
    assert list(cache.glob("*/*.cubin")) == [file]
    assert file.stat().st_mtime_ns == made

    file.write_bytes(image[: len(image) // 3])
    assert cuda.compile_product(other_size, 90) == len(image)
    assert file.read_bytes() == image
    assert build(Case(), 80, cache).read_bytes() != image


@needs_nvrtc
def test_an_unknown_architecture_gets_ptx_or_a_clear_error(cache):
    assert b".target sm_" in build(Case(), 990, cache).read_bytes()
    with pytest.raises(ranvier.UnsupportedArchError, match="cannot compile for sm_30"):
        build(Case(), 30, cache)


def test_a_missing_nvrtc_is_explained():
    signature = lowering.signature(*Case().draw()).tolist()
    code = f"from ranvier._runtime import cuda; cuda.compile_product({signature}, 90)"
    environment = {**os.environ, "RANVIER_NVRTC": "/absent/libnvrtc.so"}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    for part in (b"CUDANotInstalledError", b"jax[cuda12]", b"/absent/libnvrtc.so"):
        assert part in run.stderr


def test_a_bad_signature_is_refused():
    with pytest.raises(ValueError, match="trace it again"):
        cuda.prepare(np.zeros(3, np.int64))


def test_a_product_lowers_to_the_cuda_handler(monkeypatch):
    monkeypatch.setattr(backends, "runs_natively", lambda *_: True)
    spec, arrays = Case(dtype="float16", cols=1001).draw()
    traced = jax.jit(functools.partial(primitive.bind, spec)).trace(arrays)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    scratch = cuda.prepare(lowering.signature(spec, arrays))
    assert 4 * 1001 <= scratch < 5 * 1001
    assert "@ranvier_cuda_product" in text
    assert f"tensor<{scratch}xui8>" in text


@needs_nvrtc
@pytest.mark.slow
def test_the_main_variants_use_no_local_memory():
    tool = Path(__file__).parents[3] / "tools/kernel_resources.py"
    run = subprocess.run(
        [sys.executable, tool, "products", "arrays"], capture_output=True, text=True
    )
    if "is missing. Install it" in run.stderr:
        pytest.skip(run.stderr)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "products push_events" in run.stdout
