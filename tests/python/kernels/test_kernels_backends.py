"""XLACustomKernel: calls, the choice of backend, fallback and the registry."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier
from ranvier import config

X = np.arange(3, dtype=np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:.*'probe' is already registered")


@pytest.fixture(autouse=True)
def _no_backend_choice():
    yield
    config.clear_backends()


def adding(amount):
    return lambda **kwargs: lambda x: [x + amount]


def raising(error):
    def generator(**kwargs):
        raise error

    return generator


def operation(**generators):
    op = ranvier.XLACustomKernel("probe")
    for backend, generator in generators.items():
        op.def_kernel(backend, "cpu", generator)
    return op


def added(op, **kwargs):
    return float(op(X, outs=X, **kwargs)[0])


def test_result_mirrors_outs_and_generator_gets_static_keywords():
    seen = []

    def generator(**kwargs):
        seen.append(kwargs)
        return lambda x, y: (x * kwargs["scale"], x.sum() + y)

    op = operation(only=generator)
    outs = {"a": X, "b": [jax.ShapeDtypeStruct((), jnp.float32)]}
    result = op(X, 2.0, outs=outs, scale=3, backend="only")
    np.testing.assert_array_equal(result["a"], [0, 3, 6])
    assert result["b"] == [5]
    assert set(seen[0]) == {"outs", "scale"}
    assert [out.shape for out in seen[0]["outs"]] == [(3,), ()]
    with jax.disable_jit():
        assert op(X, 2.0, outs=outs, scale=3, backend="only")["b"] == [5]
    assert len(seen) == 1


def test_equal_keywords_of_different_types_get_their_own_kernels():
    op = operation(only=lambda k, **_: lambda x: [x + len(type(k).__name__)])
    assert [added(op, k=k) for k in (1, 1.0, True)] == [3, 5, 4]


def test_keyword_beats_setting_beats_default_and_each_switch_takes_effect():
    op = operation(one=adding(1), two=adding(2), three=adding(3))
    compiled = jax.jit(lambda x: op(x, outs=x)[0])

    def both():
        return added(op), float(compiled(X))

    assert both() == (1, 1)
    op.set_default("cpu", "two")
    assert both() == (2, 2)
    config.set_backend("cpu", "three")
    assert both() == (3, 3)
    assert added(op, backend="one") == 1
    config.set_backend("cpu", None)
    assert both() == (2, 2)
    op.def_kernel("two", "cpu", adding(20))
    assert both() == (20, 20)
    op.def_kernel("four", "cpu", adding(4), asdefault=True)
    assert both() == (4, 4)
    assert op.available_backends("cpu") == ["one", "two", "three", "four"]


def test_setting_that_the_operation_lacks_warns_once():
    op = operation(one=adding(1))
    config.set_backend("cpu", "other")
    assert config.get_backend("cpu") == "other"
    with pytest.warns(UserWarning, match="no cpu backend 'other'") as caught:
        assert (added(op), added(op, again=True)) == (1, 1)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "error", [ImportError("gone"), ranvier.NvccNotFoundError("gone")], ids=["package", "compiler"]
)
def test_unavailable_default_falls_back_and_says_so_once(error):
    def fails_halfway(**kwargs):
        def kernel(x):
            jax.debug.callback(pytest.fail, "the abandoned kernel ran")
            raise error

        return kernel

    op = operation(first=raising(error), second=fails_halfway, third=adding(3))
    with pytest.warns(ranvier.PerformanceWarning, match=r"'third'.*\n'first'.*gone") as caught:
        assert (added(op), added(op, again=True)) == (3, 3)
    assert len(caught) == 1


def test_named_backend_never_falls_back():
    op = operation(warp=raising(ImportError("No module named 'warp'")), plain=adding(1))
    with pytest.raises(ranvier.KernelNotAvailableError, match=r"(?s)named 'warp'.*\['plain'\]"):
        added(op, backend="warp")
    config.set_backend("cpu", "warp")
    with pytest.raises(RuntimeError, match="never falls back"):
        added(op)


def test_exhausted_fallback_gives_every_reason():
    op = operation(a=raising(ImportError("no a")), b=raising(ranvier.CUDANotInstalledError("no b")))
    with pytest.raises(ranvier.KernelFallbackExhaustedError, match=r"(?s)no a.*no b"):
        added(op)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (raising(KeyError("typo")), "KeyError: 'typo'"),
        (lambda **_: None, "must return a function"),
        (lambda **_: lambda x: [x[:2]], r"returned \(float32\[2\]\)"),
        (lambda **_: lambda x: [x.astype(jnp.int32)], r"returned \(int32\[3\]\)"),
        (lambda **_: lambda x: [x, x], "must match"),
    ],
)
def test_faulty_kernel_is_an_error_and_not_a_fallback(generator, message):
    op = operation(faulty=generator, plain=adding(1))
    with warnings.catch_warnings(action="error"):
        with pytest.raises(ranvier.KernelCompilationError, match=message) as caught:
            added(op)
        assert added(op, backend="plain") == 1
    assert "['plain']" in str(caught.value)
    assert caught.value.__cause__ is not None


def test_each_platform_lowers_its_own_kernel():
    op = operation(plain=lambda **_: lambda x: [jnp.sin(x)])
    op.def_warp_kernel(lambda **_: lambda x: [jnp.cos(x)])
    traced = jax.jit(lambda x: op(x, outs=x)).trace(X)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "cosine" in text and "stablehlo.sine" not in text
    with pytest.raises(ranvier.KernelFallbackExhaustedError, match="no kernel for platform 'tpu'"):
        traced.lower(lowering_platforms=("tpu",))


def test_shortcuts_name_their_backends():
    op = operation()
    for backend in ("numba", "warp", "triton", "cuda_raw", "numba_cuda"):
        getattr(op, f"def_{backend}_kernel")(adding(0), asdefault=backend == "triton")
    op.def_pallas_kernel("tpu", adding(0))
    assert op.available_backends("gpu") == ["warp", "triton", "cuda_raw", "numba_cuda"]
    op.defaults.clear()
    assert op.defaults == {"cpu": "numba", "gpu": "triton", "tpu": "pallas"}
    assert operation().get_default("cpu") is None


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda op: added(op, backend="x"), ranvier.KernelFallbackExhaustedError, r"\['one'\]"),
        (lambda op: added(op, backend=""), ValueError, "cannot be empty"),
        (lambda op: added(op, sizes=[1]), TypeError, "'sizes' is static"),
        (lambda op: op(X, outs=(3,)), TypeError, "`shape` and `dtype`"),
        (lambda op: op(X, outs=[]), TypeError, "at least one"),
        (lambda op: op.def_kernel(1, "cpu", adding(0)), TypeError, "backend is a string"),
        (lambda op: op.def_kernel("a", None, adding(0)), TypeError, "platform is a string"),
        (lambda op: op.def_kernel("a", "cpu", 3), TypeError, "must be callable"),
        (lambda op: op.def_kernel("a", "fpga", adding(0)), ValueError, "'fpga'"),
        (lambda op: op.def_pallas_kernel("cpu", adding(0)), ValueError, "'gpu' or 'tpu'"),
        (lambda op: op.set_default("cpu", "x"), ValueError, r"\['one'\]"),
        (lambda op: op.call(X), ValueError, "def_call"),
        (lambda op: config.set_backend("cpu", ""), ValueError, "cannot be empty"),
    ],
)
def test_misuse_is_refused(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(operation(one=adding(1)))


def test_registry_finds_operations_by_name_and_tags():
    op = ranvier.XLACustomKernel("registry_probe", doc="Probes.")
    op.def_tags("stale")
    op.def_tags("probe_a", "probe_b")
    ranvier.get_registry().clear()
    assert ranvier.get_registry()["registry_probe"] is op
    names = ranvier.get_all_primitive_names()
    assert "registry_probe" in names and names == sorted(names)
    assert ranvier.get_primitives_by_tags({"probe_a"}) == {"registry_probe": op}
    assert ranvier.get_primitives_by_tags({"probe_a", "stale"}) == {}
    assert op.__doc__ == "Probes."
