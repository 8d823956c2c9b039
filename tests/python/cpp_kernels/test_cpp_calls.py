"""Calling compiled kernels: arrays, attributes, transformations and threads."""

import copy
import locale
import pickle
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cpp_support import EXAMPLES, INT

import ranvier

TYPES = {
    "bool": "bool", "int8": "int8_t", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "uint16_t", "uint32": "unsigned",
    "uint64": "std::uint64_t", "float32": "const float", "float64": "double",
}  # fmt: skip

SOURCE = """
#include "brainevent/common.h"

// @BE scale
void scale(const BE::Tensor x, BE::Tensor y, float by) {
  BE_DISPATCH_FLOATING(x.dtype(), T, {
    for (int64_t i = 0; i < x.numel(); ++i) y.data_ptr<T>()[i] = x.data_ptr<T>()[i] * by;
  });
}

// @BE mixed attrs.shift rets args rets ctx.stream args
void mixed(int shift, BE::Tensor& sum, const BE::Tensor& a, BE::Tensor gap, int64_t stream,
           const BE::Tensor b) {
  *sum.data_ptr<int>() = *a.data_ptr<int>() + *b.data_ptr<int>() + shift + stream;
  *gap.data_ptr<int>() = *a.data_ptr<int>() - *b.data_ptr<int>();
}

// @BE describe
void describe(const BE::Tensor x, BE::Tensor y) {
  const int64_t facts[] = {(int)x.dtype(), (int64_t)x.element_size(), (int64_t)x.nbytes(), x.ndim(),
                           x.numel(), x.shape(0), x.size(1), x.stride(0), x.strides_ptr()[1]};
  for (int i = 0; i < 9; ++i) y.data_ptr<int>()[i] = facts[i];
}

// @BE path
void path(const BE::Tensor x, BE::Tensor y) { *y.data_ptr<int>() += 1; }

// @BE visits
void visits(BE::Tensor y, int grain) {
  int* counts = y.data_ptr<int>();
  memset(counts, 0, y.nbytes());
  BE::parallel_for(y.size(0), [&](int64_t row) {
    BE::parallel_for(y.size(1), [&](int64_t i) { ++counts[row * y.size(1) + i]; });
  }, grain);
}

namespace digits {
constexpr int kTens = 2;
// @BE number
void number(BE::Tensor y, int hundreds, int tens = kTens, double units = 3) {
  *y.data_ptr<int>() = 100 * hundreds + 10 * tens + units;
}
}
// @BE seven
void seven(BE::Tensor y, int value = 7) { *y.data_ptr<int>() = value; }

#define SIZE sizeof(value)
#define ECHO(name, T) void echo_##name(BE::Tensor y, T value) { memcpy(y.data(), &value, SIZE); }
// @BE echo_float16 ret attr.value:float16
ECHO(float16, uint16_t)
// @BE echo_bfloat16 ret attr.value:bfloat16
ECHO(bfloat16, uint16_t)
""" + "".join(f"// @BE echo_{name}\nECHO({name}, {cpp})\n" for name, cpp in TYPES.items())


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return ranvier.load_cpp_inline(
        "calls", SOURCE, build_directory=tmp_path_factory.mktemp("calls")
    )


def echo(module, dtype, value, by_name):
    out = jax.ShapeDtypeStruct((np.dtype(dtype).itemsize,), np.uint8)
    if by_name:
        return bytes(np.asarray(jax.ffi.ffi_call(f"calls.echo_{dtype}", out)(value=value)))
    return bytes(np.asarray(module[f"echo_{dtype}"](outs=out, value=value)))


def test_module_and_target_run_eagerly_and_under_jit(module):
    x = jnp.arange(5.0)
    for call in (
        lambda x: module.scale(x, outs=x, by=2.0),
        lambda x: jax.ffi.ffi_call("calls.scale", x)(x, by=np.float32(2)),
    ):
        np.testing.assert_array_equal(call(x), 2 * x)
        np.testing.assert_array_equal(jax.jit(call)(x), 2 * x)


def test_vmap_and_scan_equal_loops(module):
    x = jnp.arange(6.0).reshape(2, 3)
    triple = lambda row: module.scale(row, outs=row, by=3)  # noqa: E731
    np.testing.assert_array_equal(jax.vmap(triple, 1, 1)(x), 3 * x)
    np.testing.assert_array_equal(
        jax.lax.scan(lambda c, _: (triple(c), None), x, length=2)[0], 9 * x
    )


def test_numpy_input_takes_jax_precision_and_may_be_empty(module):
    for x in (np.arange(3.0), np.zeros((0, 2))):
        np.testing.assert_array_equal(module.scale(x, outs=x, by=2), 2 * x)


def test_parameters_come_in_any_order_and_results_mirror_outs(module):
    assert module.mixed(7, 2, outs={"a": INT, "b": INT}, shift=100) == {"a": 109, "b": 5}


@pytest.mark.parametrize("by_name", [False, True])
def test_attributes_with_default_arguments_may_be_left_out(module, by_name):
    def call(name, **attributes):
        if by_name:
            return int(jax.ffi.ffi_call(f"calls.{name}", INT)(**attributes))
        return int(module[name](outs=INT, **attributes))

    assert (call("seven"), call("seven", value=8)) == (7, 8)
    assert call("number", hundreds=1) == 123
    assert call("number", tens=5, hundreds=1) == 153
    assert call("number", units=6, tens=5, hundreds=1) == 156
    errors = ValueError, jax.errors.JaxRuntimeError
    with pytest.raises(errors, match="needs the attribute 'tens': as in C"):
        call("number", hundreds=1, units=6)
    with pytest.raises(errors, match="needs the attribute 'hundreds'"):
        call("number", tens=5)


def test_an_output_may_alias_an_input_and_a_function_may_share_a_propertys_name(module):
    assert module["path"](41, outs=INT, input_output_aliases={0: 0}) == 42
    assert module.path.endswith(".so")


def test_tensors_describe_every_dtype(module):
    names = (
        "float16 float32 float64 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool "
        "complex64 complex128"
    )
    out = jax.ShapeDtypeStruct((9,), np.int32)
    with jax.enable_x64():
        arrays = [np.zeros((2, 3), dtype) for dtype in names.split()]
        facts = jax.jit(lambda xs: [module.describe(x, outs=out) for x in xs])(arrays)
    for code, x in enumerate(arrays):
        assert facts[code].tolist() == [code, x.itemsize, x.nbytes, 2, 6, 2, 3, 3, 1]


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
def test_attributes_arrive_exactly(module, dtype, by_name):
    kind = np.dtype(dtype).kind
    values = [True, False] if kind == "b" else [0.1, -np.inf]
    if kind in "iu":
        values = [np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1 if by_name else 2**64)]
    for value in values:
        exact = np.dtype(dtype).type(value)
        assert echo(module, dtype, exact, by_name) == exact.tobytes()
        assert echo(module, dtype, value, by_name) == exact.tobytes()


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_attributes_take_numbers_or_bits(module, dtype, by_name):
    exact = np.array(-1.5, dtype)
    assert echo(module, dtype, -1.5, by_name) == exact.tobytes()
    assert echo(module, dtype, exact.view(np.uint16)[()], by_name) == exact.tobytes()


def test_a_float_attribute_keeps_its_fraction_where_decimals_take_a_comma(
    module, tmp_path, monkeypatch
):
    (tmp_path / "source").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    subprocess.run(
        f"localedef -c -i '{tmp_path}/source' '{tmp_path}/comma'", shell=True, capture_output=True
    )
    if not (tmp_path / "comma" / "LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    try:
        assert echo(module, "float64", 1.75, False) == np.float64(1.75).tobytes()
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_attributes_round_once_and_keep_the_sign_of_zero(module):
    above_a_tie = 1 + 2.0**-11 + 2.0**-40
    assert echo(module, "float16", above_a_tie, False) == np.float16(1 + 2.0**-10).tobytes()
    for value in (0.0, -0.0, float("nan")):
        assert echo(module, "float32", value, False) == np.float32(value).tobytes()


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int8", 128), ("uint32", -1), ("int32", 2.5), ("int64", np.nan), ("bool", 2),
     ("float32", 1e300), ("float16", 1e6), ("int64", 2.0**63)],
)  # fmt: skip
def test_an_attribute_that_does_not_fit_is_refused(module, dtype, value, by_name):
    with pytest.raises(
        (ValueError, jax.errors.JaxRuntimeError), match=f"{dtype} attribute 'value'"
    ):
        echo(module, dtype, value, by_name)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([], {"by": 1.0}, "takes 1 inputs and 1 outputs, but was given 0 and 1"),
        ([np.float32(1)], {}, "needs the attribute 'by'"),
        ([np.float32(1)], {"bye": 1.0}, "has no attribute 'bye'"),
        ([np.float32(1)], {"by": 1.0, "also": 1.0}, "has no attribute 'also'"),
        ([np.zeros((1,) * 9, np.float32)], {"by": 1.0}, "input 0 has rank 9"),
        ([np.zeros(1, jnp.float8_e5m2)], {"by": 1.0}, "dtype of input 0"),
    ],
)
def test_a_wrong_call_names_the_kernel_and_the_cause(module, inputs, attributes, message, by_name):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"calls.scale.*{message}"):
        if by_name:
            jax.ffi.ffi_call("calls.scale", INT)(*inputs, **attributes).block_until_ready()
        else:
            module.scale(*inputs, outs=INT, **attributes).block_until_ready()


def test_attributes_must_be_constant_real_scalars_and_outs_must_have_shapes(module):
    x = jnp.ones(2)
    with pytest.raises(TypeError, match="'by' is traced"):
        jax.jit(lambda by: module.scale(x, outs=x, by=by))(1.0)
    for value in (1j, "2", x):
        with pytest.raises(TypeError, match="'by' must be a real scalar"):
            module.scale(x, outs=x, by=value)
    with pytest.raises(ValueError, match="64 bits"):
        echo(module, "int64", -(2**63) - 1, False)
    with pytest.raises(TypeError, match="`outs` must hold arrays"):
        module.scale(x, outs=(2,), by=1)


@pytest.mark.parametrize(("rows", "grain"), [(0, 1), (1, 1), (17, 0), (1000, 7), (5, 100)])
def test_parallel_for_visits_each_index_once(module, rows, grain):
    counts = module.visits(outs=jax.ShapeDtypeStruct((rows, 3), np.int32), grain=grain)
    np.testing.assert_array_equal(counts, np.ones((rows, 3)))


def test_the_library_reopens_and_its_handler_suits_jax(module):
    again = ranvier.CompiledModule(module.path, ["scale"])
    assert again.function_names == list(again) == ["scale"]
    jax.ffi.register_ffi_target("raw_scale", jax.ffi.pycapsule(again.get_handler("scale")))
    x = jnp.ones(2)
    np.testing.assert_array_equal(jax.ffi.ffi_call("raw_scale", x)(x, by=4.0), 4 * x)
    with pytest.raises(KeyError, match="mixed"):
        again.get_handler("mixed")
    assert not hasattr(again, "mixed")
    with pytest.raises(ranvier.KernelError, match="be_absent"):
        ranvier.CompiledModule(module.path, ["absent"])


def test_a_module_can_be_copied_but_its_addresses_are_never_pickled(module):
    assert copy.deepcopy(module).scale(1.0, outs=np.float32(0), by=2) == 2
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(module)


def test_the_example_matches_numpy():
    lif = ranvier.load_cpp_file(EXAMPLES / "lif_step.cc")
    v, current = np.random.default_rng(0).integers(0, 64, (2, 100_001)).astype(np.float32) / 64
    potential = v / 2 + current
    after, spikes = lif.lif_step(v, current, outs=(v, v > 0), decay=0.5, threshold=1)
    np.testing.assert_array_equal(spikes, potential >= 1)
    np.testing.assert_array_equal(after, np.where(potential >= 1, 0, potential))
