"""Each elementwise function, at the edges of its types."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_cuda_cases import casts_to_halves, expected_halves
from fuse_support import apply_once, assert_same, fused_scan
from jax import lax

COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
ARITHMETIC = [lax.add, lax.sub, lax.mul, lax.div, lax.rem]
BITS = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def quick(names, *chosen):
    return [n if n in chosen else pytest.param(n, marks=pytest.mark.slow) for n in names]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        small = np.array([0, 1, 2, 7, -1, -7, info.bits - 1, info.bits, 100]).astype(dtype)
        return np.r_[small, np.array([info.min, info.min + 1, info.max], dtype)]
    sizes = [0, 0.5, 1, 1.5, 2.5, 3, 127.9, 256, 2**31, 2**32, 2**63, 2**64, np.inf]
    return np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype)


def results(a, b):
    """Of every exactly defined function that takes the type."""
    kind = a.dtype.kind
    binary = COMPARISONS + ARITHMETIC * (kind != "b") + BITS * (kind != "f")
    binary += SHIFTS * (kind in "iu") + [lambda a, b: lax.nextafter(a + 0.25, b)] * (kind == "f")
    unary = [lax.bitwise_not] * (kind != "f") + [lax.abs] * (kind in "if")
    unary += [lax.neg, lax.sign, lax.square, lambda x: x**3, lambda x: x**0] * (kind != "b")
    unary += [lax.population_count, lax.clz] * (kind in "iu")
    unary += [lax.floor, lax.ceil, lax.round, jnp.round, lax.is_finite, lax.sqrt] * (kind == "f")
    found = [f(a, b) for f in binary] + [f(a) for f in unary] + [lax.clamp(b, a, b[::-1])]
    found += [a.astype(other) for other in ["bool", *INTEGERS, "float32", "float64"]]
    # The sign of a zero, which equality does not see.
    return found + [jnp.signbit(y) & (y == 0) for y in found if y.dtype.kind == "f"]


# XLA cannot clamp booleans under the flags of the quick suite.
@pytest.mark.parametrize(
    "dtype", quick(["bool", *INTEGERS, "float32", "float64"], "int32", "uint8", "float32")
)
def test_exact_functions(dtype):
    with jax.enable_x64():
        a, b = jnp.asarray(np.array(list(itertools.product(edges(dtype), repeat=2)))).T
        assert_same(apply_once(fused_scan, results, a, b), apply_once(lax.scan, results, a, b))


def test_half_precision_is_stored_and_converted():
    def convert(x):
        halves = [x.astype(dtype) for dtype in (jnp.float16, jnp.bfloat16)]
        return [(y[::-1], jnp.where(x > 1, y, y[0]), y.astype(np.int32)) for y in halves]

    x = jnp.asarray([0, 1e-6, 1.00049, 1.004, 65520, -7.3, np.inf, np.nan], np.float32)
    ours, theirs = (apply_once(scan, convert, x) for scan in (fused_scan, lax.scan))
    assert_same(*(jax.tree.map(lambda y: y.astype(np.float32), each) for each in (ours, theirs)))


def test_every_type_becomes_a_16_bit_float_by_way_of_float32():
    with jax.enable_x64():
        run, init, xs = casts_to_halves()
        ours, theirs = (run(init, xs, scan)[1] for scan in (fused_scan, lax.scan))
    jax.tree.map(np.testing.assert_array_equal, ours, expected_halves(xs))
    for x, our, their in zip(xs, ours, theirs, strict=True):
        # XLA may round float64 to float16 at once, where the CPU has an instruction for that.
        first = int(x.dtype == np.float64)
        assert_same(our[first:], their[first:])


def test_subnormals_count_as_zero():
    def function(x):
        return x * 1.5, x > 0, x * 1e-10, x.astype(bool)

    x = jnp.asarray(np.array([1e-40, -1e-40, 1e-30, 1], np.float32))
    ours = apply_once(fused_scan, function, x)
    assert_same(ours, apply_once(lax.scan, function, x))
    assert not ours[1][0]


def test_reductions_keep_nan_and_take_empty_axes():
    def function(x):
        folds = [jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.prod]
        empty = x[:, :0]
        return [f(x, axis) for f in folds for axis in (0, 1)], empty.sum(1), empty.prod(), empty

    x = jnp.asarray([[1, np.nan, 3, np.nan], [2, 2, -np.inf, 0], [-np.inf] * 4], np.float32)
    assert_same(apply_once(fused_scan, function, x), apply_once(lax.scan, function, x))


def test_a_product_keeps_the_order_of_its_factors():
    """In any other, some partial products would be zero and others infinite."""
    x = np.tile(np.array([[2.0**100, 2.0**-100], [2.0**100, 2.0**100]], np.float32), 600)
    x[1, 0] = 0
    by_row, whole = apply_once(fused_scan, lambda x: (x.prod(1), x.prod()), x)
    assert (by_row.tolist(), whole) == ([1, 0], 0)


def test_functions_that_newer_releases_of_jax_trace_as_one_operation():
    def function(x):
        slope = jax.grad(lambda x: jnp.tanh(x).sum())(x)
        blank = jnp.empty(2).at[:].set(x[:2])
        return jnp.log2(x), slope, jax.scipy.special.ndtr(x), *jnp.frexp(x), blank

    x = jnp.asarray([0.125, 0.7, 1, 1.5], np.float32)
    ours, theirs = (apply_once(scan, function, x) for scan in (fused_scan, lax.scan))
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=2e-6)


def test_a_long_sum_does_not_stall():
    x = jnp.full(3_000_001, 0.1, np.float32)
    assert apply_once(fused_scan, jnp.sum, x) == np.float32(x.size * float(x[0]))


# Each with its bound for float32, in units of the last place.
ELEMENTARY = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "pow"], 2),
    **dict.fromkeys(["sinh", "cosh", "atan", "erf"], 2),
    **dict.fromkeys(["logistic", "rsqrt", "cbrt", "tan", "asin", "acos", "atan2"], 4),
    **dict.fromkeys(["asinh", "acosh", "atanh", "erfc"], 4),
}


def elementary(x, y):
    binary = ("pow", "atan2")
    return {n: getattr(lax, n)(x, y) if n in binary else getattr(lax, n)(x) for n in ELEMENTARY}


def test_elementary_functions_are_within_their_bounds():
    random = np.random.default_rng(0)
    special = np.array(list(itertools.product(edges("float32"), repeat=2))).T
    anything = random.choice([-1, 1], (2, 30000)) * 2.0 ** random.uniform(-125, 127.9, (2, 30000))
    near_one = [1 + random.normal(0, 1e-5, 5000), random.normal(0, 1e6, 5000)]
    near_zeros = [np.arange(5000) * np.pi / 2, random.integers(-9, 9, 5000)]
    usual = random.normal(0, 1, (2, 60000)) * random.choice([0.3, 3, 40], 60000)
    x, y = np.hstack([special, anything, near_one, near_zeros, usual]).astype(np.float32)
    ours = apply_once(fused_scan, elementary, x, y)
    with jax.enable_x64():
        exact = jax.jit(elementary)(x.astype(float), y.astype(float))
    tiny = np.finfo(np.float32).tiny
    for name, bound in ELEMENTARY.items():
        found, wanted = np.asarray(ours[name]), np.asarray(exact[name])
        with np.errstate(over="ignore"):
            rounded = wanted.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite], err_msg=name)
        normal = finite & (np.abs(wanted) >= 2 * tiny)
        error = np.abs(found[normal] - wanted[normal]) / np.spacing(np.abs(rounded[normal]))
        assert error.max() <= bound, (name, x[normal][error.argmax()], y[normal][error.argmax()])
        assert np.all(np.abs(found[finite & ~normal]) <= 2 * tiny), name


def test_vectorised_functions_of_float64_are_within_their_bounds():
    bounds = {"exp": 2, "expm1": 2, "log": 2, "log1p": 2, "tanh": 4}
    random = np.random.default_rng(0)
    anything = random.choice([-1, 1], 30000) * 2.0 ** random.uniform(-1020, 1023.9, 30000)
    usual = random.normal(0, 1, 90000) * random.choice([1e-5, 0.3, 3, 400], 90000)
    x = np.r_[edges("float64"), anything, usual, 1 + usual[:9000], 709.78, 709.79, -708.3]
    with jax.enable_x64():
        ours = apply_once(fused_scan, lambda x: {n: getattr(lax, n)(x) for n in bounds}, x)
    for name, bound in bounds.items():
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(x.astype(np.longdouble))
            found, rounded = np.asarray(ours[name]), wanted.astype(float)
        normal = np.isfinite(rounded) & (np.abs(rounded) >= np.finfo(float).tiny)
        exact = ~np.isfinite(rounded) | (rounded == 0)
        np.testing.assert_array_equal(found[exact], rounded[exact], err_msg=name)
        np.testing.assert_array_equal(np.signbit(found[x == 0]), np.signbit(rounded[x == 0]))
        error = np.abs(found[normal] - wanted[normal]) / np.spacing(np.abs(rounded[normal]))
        assert error.max() <= bound, (name, x[normal][error.argmax()])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-13)])
def test_special_functions_against_the_standard_library(dtype, tolerance):
    u = np.r_[np.linspace(-0.999, 0.999, 501), 1 - 2.0 ** -np.arange(2, 24), 1, -1, 2].astype(dtype)
    x = np.r_[np.arange(-9.9, 30, 0.25), 1e-5, 1e6, 1, 2, 0, -3, np.inf, np.nan].astype(dtype)
    with jax.enable_x64():
        ours = apply_once(fused_scan, lambda u, x: (lax.erf_inv(u), lax.lgamma(x)), u, x)
    inverse, logs = (y.tolist() for y in ours)
    np.testing.assert_allclose([math.erf(y) for y in inverse[:-3]], u[:-3], rtol=tolerance)
    wanted = [math.lgamma(y) for y in x[:-4].tolist()]
    np.testing.assert_allclose(logs[:-4], wanted, rtol=tolerance, atol=tolerance)
    np.testing.assert_array_equal(inverse[-3:], [np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(logs[-4:], [np.inf, np.inf, np.inf, np.nan])


def test_elementary_functions_of_float64():
    with jax.enable_x64():
        x, y = jnp.linspace(0.05, 0.95, 19), jnp.linspace(-3, 3, 19)
        ours, theirs = (apply_once(scan, elementary, x, y) for scan in (fused_scan, lax.scan))
    for name in ELEMENTARY:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-13, err_msg=name)
