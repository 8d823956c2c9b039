"""Warp, Triton, Taichi and CuPy, each with its real package."""

import concurrent.futures
import importlib.util
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback

import ranvier

X = np.arange(8, dtype=np.float32)
# Each language runs on the CPU in `make test-all`, and on the GPU in `make gpu-check`.
PLATFORMS = [
    pytest.param("cpu", marks=pytest.mark.slow),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


def on(platform, array):
    return jax.device_put(array, jax.devices(platform)[0])


def check_doubles(backend, platform, generator):
    op = ranvier.XLACustomKernel(f"double_by_{backend}")
    op.def_kernel(backend, platform, generator)
    op.def_jvp_rule2(lambda dx, x, **params: op(dx, **params))
    op.def_transpose_rule(lambda cotangents, x, **params: op(*cotangents, **params))
    rows = np.stack([X, -X])
    gradient = jax.vmap(jax.grad(lambda x: (op(x, outs=x, backend=backend) ** 2).sum()))
    np.testing.assert_array_equal(jax.jit(gradient)(on(platform, rows)), 8 * rows)


def test_importing_ranvier_imports_no_optional_package():
    optional = {"numba", "llvmlite", "warp", "triton", "taichi", "cupy", "matplotlib", "scipy"}
    code = f"import sys, ranvier; print(sorted({optional} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_missing_package_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "warp", None)
    with pytest.raises(ranvier.KernelNotAvailableError, match="pip install warp-lang"):
        ranvier.jaxtype_to_warptype(np.float32)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((), np.float32), ((1,) * 5, np.float32), ((1,), jnp.bfloat16), ((1,), np.complex64)],
)
def test_arrays_that_warp_cannot_take_are_refused(shape, dtype):
    with pytest.raises(ValueError, match=r"Reshape|astype"):
        ranvier.jaxinfo_to_warpinfo(jax.ShapeDtypeStruct(shape, dtype))


@pytest.mark.slow
def test_warp_types_agree_with_warps_own_mapping():
    wp = pytest.importorskip("warp")
    for dtype in map(np.dtype, "?bBhHiIlLefd"):
        assert ranvier.jaxtype_to_warptype(dtype) is wp.dtype_from_numpy(dtype)
    annotation = ranvier.jaxinfo_to_warpinfo(jax.ShapeDtypeStruct((2, 3), jnp.int8))
    assert (annotation.dtype, annotation.ndim) == (wp.int8, 2)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_warp(platform):
    wp = pytest.importorskip("warp")

    def generator(outs):
        vector = ranvier.jaxinfo_to_warpinfo(outs[0])

        @wp.kernel
        def double(x: vector, out: vector):
            out[wp.tid()] = 2.0 * x[wp.tid()]

        return wp.jax_kernel(double, launch_dims=outs[0].shape)

    check_doubles("warp", platform, generator)


def triton_generator(outs):
    import jax_triton
    import triton
    import triton.language as tl

    @triton.jit
    def double(x, out):
        offsets = tl.arange(0, 8)
        tl.store(out + offsets, 2 * tl.load(x + offsets))

    return lambda x: jax_triton.triton_call(x, kernel=double, out_shape=outs, grid=(1,))


@pytest.mark.gpu
def test_triton():
    pytest.importorskip("jax_triton")
    check_doubles("triton", "gpu", triton_generator)


@pytest.mark.slow
def test_triton_in_its_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    triton = pytest.importorskip("triton")
    tl = pytest.importorskip("triton.language")
    monkeypatch.setitem(globals(), "tl", tl)  # The interpreter looks for it among the globals.

    @triton.jit
    def double(x, out):
        offsets, pointer = tl.arange(0, 8), tl.pointer_type(tl.float32)
        tl.store(out.to(pointer) + offsets, 2 * tl.load(x.to(pointer) + offsets))

    def launch(context, outs, x):
        double[(1,)](*(np.asarray(buffer).ctypes.data for buffer in (x, *outs)))

    check_doubles("triton", "cpu", lambda outs: buffer_callback(launch, outs))


@pytest.mark.slow
def test_triton_falls_back_where_jax_has_no_gpu():
    if importlib.util.find_spec("jax_triton") is None or jax.default_backend() == "gpu":
        pytest.skip("needs jax-triton and a JAX without GPU support")
    op = ranvier.XLACustomKernel("triton_without_gpu")
    op.def_triton_kernel(triton_generator)
    op.def_kernel("jax", "gpu", lambda outs: jnp.sin)
    with pytest.warns(ranvier.PerformanceWarning, match="'triton' is unavailable"):
        lowered = jax.jit(lambda x: op(x, outs=x)).trace(X).lower(lowering_platforms=("cuda",))
    assert "stablehlo.sine" in lowered.as_text()


def taichi_scatter():
    ti = pytest.importorskip("taichi")
    array = ti.types.ndarray()

    @ti.kernel
    def scatter(targets: array, active: array, weight: array, out: array):
        for i in range(targets.shape[0]):
            if active[i]:
                out[targets[i]] += weight[None]

    return scatter


SYNAPSES = (np.int32([0, 2, 2, 1]), np.array([True, True, True, False]), np.float32(0.5))


@pytest.mark.filterwarnings("ignore:.*pass through host memory")
@pytest.mark.parametrize("platform", PLATFORMS)
def test_taichi_accumulates_into_zeroed_outputs_from_any_thread(platform):
    op = ranvier.XLACustomOp(**{f"{platform}_kernel": taichi_scatter()}, outs=[X[:3]])
    repeated = jax.jit(lambda *ins: jax.lax.scan(lambda *_: (None, op(*ins)[0]), None, length=3)[1])
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: repeated(*on(platform, SYNAPSES)), range(4)):
            np.testing.assert_array_equal(result, [[0.5, 0, 1]] * 3)
    with pytest.raises(Exception, match=r"Taichi kernel 'scatter' \(.*languages.py:\d+\) raised"):
        op(on(platform, X))[0].block_until_ready()


@pytest.mark.slow
def test_taichis_gpu_path_copies_through_the_host_and_says_so():
    from ranvier._kernels.languages.taichi_kernel import TaichiKernel

    with pytest.warns(ranvier.PerformanceWarning, match="pass through host memory"):
        result = TaichiKernel(taichi_scatter(), "gpu").emit(SYNAPSES, [X[:3]], {})
    np.testing.assert_array_equal(result, [[0.5, 0, 1]])


CUPY_SOURCE = """extern "C" __global__ void twice(const float* x, float* out) {
  out[threadIdx.x] = 2 * x[threadIdx.x];
}"""


def cupy_kernels():
    cupy = pytest.importorskip("cupy")
    from cupyx import jit

    @jit.rawkernel()
    def twice(x, out):
        out[jit.threadIdx.x] = 2 * x[jit.threadIdx.x]

    return cupy, [cupy.RawKernel(CUPY_SOURCE, "twice"), twice]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_cupy_kernels_are_recognised_and_need_a_launch_shape():
    for kernel in cupy_kernels()[1]:
        op = ranvier.XLACustomOp(gpu_kernel=kernel, outs=[X])
        traced = jax.jit(op, static_argnames=("grid", "block")).trace
        lowered = traced(X, grid=(1,), block=(8,)).lower(lowering_platforms=("cuda",))
        assert "callback" in lowered.as_text()
        with pytest.raises(ValueError, match="`grid` and `block`"):
            traced(X).lower(lowering_platforms=("cuda",))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_cupy():
    cupy, kernels = cupy_kernels()
    for kernel in (*kernels, cupy.RawModule(code=CUPY_SOURCE).get_function("twice")):
        op = ranvier.XLACustomOp(gpu_kernel=kernel, outs=[X])
        np.testing.assert_array_equal(op(on("gpu", X), grid=(1,), block=(8,)), [2 * X])
