"""Pallas kernels and their random generators: interpreted, lowered for a GPU, and on one."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier

# Mosaic GPU spreads an array over the 128 threads of a warpgroup.
X = np.arange(128, dtype=np.float32)
GENERATORS = ["PallasLFSR88RNG", "PallasLFSR113RNG", "PallasLFSR128RNG"]
PLATFORMS = [
    pytest.param("cpu", marks=pytest.mark.slow),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


def on(platform, array):
    device = jax.devices(platform)[0]
    if platform == "gpu" and float(device.compute_capability) < 9:
        pytest.skip("Mosaic GPU needs a Hopper GPU or a later one")
    return jax.device_put(array, device)


def pallas_call(kernel, outs, platform):
    if platform == "cpu":
        from jax.experimental import pallas

        return pallas.pallas_call(kernel, outs, interpret=True)
    return pytest.importorskip("jax.experimental.pallas.mosaic_gpu").kernel(kernel, out_type=outs)


def lowered_for_a_gpu(function, *ins):
    h100 = jax.sharding.AbstractDevice("NVIDIA H100 80GB HBM3", None, "cuda")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=h100)):
        return jax.jit(function).trace(*ins).lower(lowering_platforms=("cuda",)).as_text()


def double(x, out):
    out[...] = 2 * x[...]


def doubling():
    op = ranvier.XLACustomKernel("double_by_pallas")
    op.def_pallas_kernel("gpu", lambda outs: pallas_call(double, outs, "gpu"))
    op.def_kernel("pallas", "cpu", lambda outs: pallas_call(double, outs, "cpu"))
    op.def_jvp_rule2(lambda dx, x, **params: op(dx, **params))
    op.def_transpose_rule(lambda cotangents, x, **params: op(*cotangents, **params))
    return jax.vmap(jax.grad(lambda x: (op(x, outs=x) ** 2).sum()))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_an_operation_with_its_gradient(platform):
    rows = np.stack([X, -X])
    np.testing.assert_array_equal(jax.jit(doubling())(on(platform, rows)), 8 * rows)


@pytest.mark.slow
def test_an_operation_lowers_for_a_gpu():
    assert "mosaic_gpu" in lowered_for_a_gpu(doubling(), np.stack([X, -X]))


def draws(generator):
    return generator.random_integers(-9, 9), generator.randn(), generator.uniform(2, 3)


def has_triton_backend():
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None


def drawing(name, platform, shape):
    """Four rounds of draws by one generator, or by one for each of an array of seeds."""

    def kernel(seeds, *outs):
        def step(i, generator):
            for out, value in zip(outs, draws(generator), strict=True):
                out[i] = value
            return generator

        jax.lax.fori_loop(0, 4, step, getattr(ranvier, name)(seeds[0]))

    types = (jnp.int32, jnp.float32, jnp.float32)
    outs = [jax.ShapeDtypeStruct((4, *shape), dtype) for dtype in types]
    if platform == "gpu" and has_triton_backend():  # In such a JAX, Mosaic GPU lacks `sqrt`.
        from jax.experimental import pallas
        from jax.experimental.pallas import triton

        return pallas.pallas_call(kernel, outs, compiler_params=triton.CompilerParams())
    return pallas_call(kernel, outs, platform)


def seeds_of(shape):
    return np.random.default_rng(0).integers(2**31, size=(1, *shape), dtype=np.int32)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("shape", [(), (128,)])
@pytest.mark.parametrize("name", GENERATORS)
def test_generators_draw_alike_inside_a_kernels_loop(name, shape, platform):
    found = drawing(name, platform, shape)(on(platform, seeds_of(shape)))
    generator = getattr(ranvier, name)(seeds_of(shape)[0])
    expected = np.array([draws(generator) for _ in range(4)])
    np.testing.assert_allclose(np.stack(found, axis=1), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(), (128,)])
@pytest.mark.parametrize("name", GENERATORS)
def test_generators_lower_for_a_gpu(name, shape):
    text = lowered_for_a_gpu(drawing(name, "gpu", shape), seeds_of(shape))
    assert ("triton" if has_triton_backend() else "mosaic_gpu") in text
