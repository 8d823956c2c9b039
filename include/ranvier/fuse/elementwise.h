// The functions that a fused loop applies to elements, with XLA's meaning. Each is defined for
// every argument: integers wrap, and nothing traps. src/fuse/ir/program.cc lists their types.
#pragma once

#include "ranvier/core/events.h"
#include "ranvier/core/math.h"
#include "ranvier/fuse/special.h"

namespace ranvier::fuse::op {

template <class T>
inline constexpr bool kIsFloat = kIsSame<T, float> || kIsSame<T, double>;
template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < T{1};
template <class T>
inline constexpr unsigned kBits = 8 * sizeof(T);

/// The bits of an integer, in an unsigned type that arithmetic does not promote.
template <class T>
RANVIER_HOST_DEVICE auto raw(T x) {
  if constexpr (sizeof(T) == 8) {
    return static_cast<uint64_t>(x);
  } else {
    return static_cast<uint32_t>(x) & (~0U >> (32 - kBits<T>));
  }
}

/// An operand in the type whose arithmetic wraps or rounds as XLA's does.
template <class T>
RANVIER_HOST_DEVICE auto number(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return raw(x);
  }
}

// Moves and casts.

template <class T>
RANVIER_HOST_DEVICE T copy(T x) {
  return x;
}

template <class T>
RANVIER_HOST_DEVICE T select(bool which, T if_false, T if_true) {
  return which ? if_true : if_false;
}

/// A float becomes an integer by truncation, saturating; NaN becomes 0.
template <class To, class From>
RANVIER_HOST_DEVICE To cast(From x) {
  if constexpr (kIsHalf<From>) {
    return cast<To>(x.widen());
  } else if constexpr (kIsSame<To, bool>) {
    return x != 0;
  } else if constexpr (kIsSame<From, bool> && kIsFloat<To>) {
    return x ? To{1} : To{0};  // GCC 12 does not vectorise the plain conversion.
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kIsHalf<To>) {
    constexpr uint64_t kMost = ~uint64_t{0} >> (64 - kBits<To> + kIsSigned<To>);
    constexpr uint64_t kHalfRange = kMost / 2 + 1;
    constexpr From kAbove = 2 * static_cast<From>(kHalfRange);
    constexpr From kLeast = kIsSigned<To> ? -kAbove : 0;
    From inside = x < kAbove ? x : 0;
    inside = inside > kLeast ? inside : kLeast;
    return x >= kAbove ? static_cast<To>(kMost) : static_cast<To>(inside);
  } else {
    return convert<To>(x);
  }
}

template <class To, class From>
RANVIER_HOST_DEVICE To bitcast(From x) {
  return bit_cast<To>(x);
}

// Comparisons.

template <class T>
RANVIER_HOST_DEVICE bool eq(T a, T b) {
  return a == b;
}
template <class T>
RANVIER_HOST_DEVICE bool ne(T a, T b) {
  return a != b;
}
template <class T>
RANVIER_HOST_DEVICE bool lt(T a, T b) {
  return a < b;
}
template <class T>
RANVIER_HOST_DEVICE bool le(T a, T b) {
  return a <= b;
}
template <class T>
RANVIER_HOST_DEVICE bool gt(T a, T b) {
  return a > b;
}
template <class T>
RANVIER_HOST_DEVICE bool ge(T a, T b) {
  return a >= b;
}

using ranvier::is_event;

/// NaN wins, and 0 is above -0.
template <bool kLarger, class T>
RANVIER_HOST_DEVICE T extreme(T a, T b) {
  const T chosen = (kLarger ? a > b : a < b) ? a : b;
  if constexpr (kIsFloat<T>) {
    using Bits = decltype(raw(a));
    const auto x = bit_cast<Bits>(a);
    const auto y = bit_cast<Bits>(b);
    const T ordered = a == b ? bit_cast<T>(kLarger ? x & y : x | y) : chosen;
    return ne(a, a) ? a : ordered;
  } else {
    return chosen;
  }
}

template <class T>
RANVIER_HOST_DEVICE T max(T a, T b) {
  return extreme<true>(a, b);
}
template <class T>
RANVIER_HOST_DEVICE T min(T a, T b) {
  return extreme<false>(a, b);
}
template <class T>
RANVIER_HOST_DEVICE T clamp(T x, T lower, T upper) {
  return min(max(x, lower), upper);
}

// Bits. A shift by the width or more, or by a negative count, shifts everything out.

template <class T>
RANVIER_HOST_DEVICE T bit_and(T a, T b) {
  return a & b;
}
template <class T>
RANVIER_HOST_DEVICE T bit_or(T a, T b) {
  return a | b;
}
template <class T>
RANVIER_HOST_DEVICE T bit_xor(T a, T b) {
  return a ^ b;
}
template <class T>
RANVIER_HOST_DEVICE T bit_not(T x) {
  return static_cast<T>(~raw(x));
}
RANVIER_HOST_DEVICE bool bit_not(bool x) { return !x; }

template <class T>
RANVIER_HOST_DEVICE T shift_left(T x, T count) {
  const auto shifted = static_cast<T>(raw(x) << raw(count) % kBits<T>);
  return raw(count) < kBits<T> ? shifted : 0;
}

template <class T>
RANVIER_HOST_DEVICE T shift_right_logical(T x, T count) {
  const auto shifted = static_cast<T>(raw(x) >> raw(count) % kBits<T>);
  return raw(count) < kBits<T> ? shifted : 0;
}

template <class T>
RANVIER_HOST_DEVICE T shift_right_arithmetic(T x, T count) {
  const auto sign = static_cast<T>(0 - (raw(x) >> (kBits<T> - 1)));
  return bit_xor(shift_right_logical(bit_xor(x, sign), count), sign);
}

template <class T>
RANVIER_HOST_DEVICE T population_count(T x) {
#ifdef __CUDA_ARCH__
  return static_cast<T>(__popcll(raw(x)));
#else
  return static_cast<T>(__builtin_popcountll(raw(x)));
#endif
}

template <class T>
RANVIER_HOST_DEVICE T clz(T x) {
#ifdef __CUDA_ARCH__
  return static_cast<T>(__clzll(raw(x)) - (64 - kBits<T>));
#else
  return static_cast<T>(x == 0 ? kBits<T> : __builtin_clzll(raw(x)) - (64 - kBits<T>));
#endif
}

/// One of the two words of Threefry-2x32-20, JAX's counter-based generator.
template <bool kSecond>
RANVIER_HOST_DEVICE uint32_t threefry(uint32_t key0, uint32_t key1, uint32_t a, uint32_t b) {
  const auto mix = [&](int turn) {
    a += b;
    b = (b << turn | b >> (32 - turn)) ^ a;
  };
  const auto block = [&](uint32_t number, uint32_t key_a, uint32_t key_b) {
    const bool is_odd = number % 2 == 1;
    mix(is_odd ? 13 : 17);
    mix(is_odd ? 15 : 29);
    mix(is_odd ? 26 : 16);
    mix(is_odd ? 6 : 24);
    a += key_a;
    b += key_b + number;
  };
  const uint32_t key2 = key0 ^ key1 ^ 0x1BD11BDAU;
  a += key0;
  b += key1;
  block(1, key1, key2);
  block(2, key2, key0);
  block(3, key0, key1);
  block(4, key1, key2);
  block(5, key2, key0);
  return kSecond ? b : a;
}

RANVIER_HOST_DEVICE uint32_t threefry_first(uint32_t key0, uint32_t key1, uint32_t a, uint32_t b) {
  return threefry<false>(key0, key1, a, b);
}
RANVIER_HOST_DEVICE uint32_t threefry_second(uint32_t key0, uint32_t key1, uint32_t a, uint32_t b) {
  return threefry<true>(key0, key1, a, b);
}

// Functions of floats. A macro, since each has another name in the C library for each type.

#define RANVIER_REAL_FUNCTION(name, of_float, of_double) \
  template <class T, class... Rest>                      \
  RANVIER_HOST_DEVICE T name(T x, Rest... rest) {        \
    if constexpr (kIsSame<T, float>) {                   \
      return of_float(x, rest...);                       \
    } else {                                             \
      return of_double(x, rest...);                      \
    }                                                    \
  }
#define RANVIER_OWN_FUNCTION(name) RANVIER_REAL_FUNCTION(name, math::name, RANVIER_LIBRARY(name))
#ifdef __CUDACC__
#define RANVIER_LIBRARY(name) ::name
#define RANVIER_VECTOR_FUNCTION(name) RANVIER_OWN_FUNCTION(name)
#else
#define RANVIER_LIBRARY(name) __builtin_##name
#define RANVIER_VECTOR_FUNCTION(name) using math::name;
#endif
#define RANVIER_C_FUNCTION(name) \
  RANVIER_REAL_FUNCTION(name, RANVIER_LIBRARY(name##f), RANVIER_LIBRARY(name))

RANVIER_VECTOR_FUNCTION(exp)
RANVIER_VECTOR_FUNCTION(expm1)
RANVIER_VECTOR_FUNCTION(log)
RANVIER_VECTOR_FUNCTION(log1p)
RANVIER_VECTOR_FUNCTION(tanh)
RANVIER_OWN_FUNCTION(exp2)
RANVIER_OWN_FUNCTION(sin)
RANVIER_OWN_FUNCTION(cos)
RANVIER_OWN_FUNCTION(pow)
RANVIER_OWN_FUNCTION(erf)
RANVIER_OWN_FUNCTION(cosh)
RANVIER_OWN_FUNCTION(sinh)
RANVIER_OWN_FUNCTION(atan)
RANVIER_C_FUNCTION(sqrt)
RANVIER_C_FUNCTION(cbrt)
RANVIER_C_FUNCTION(floor)
RANVIER_C_FUNCTION(ceil)
RANVIER_C_FUNCTION(round)
RANVIER_C_FUNCTION(rint)
RANVIER_C_FUNCTION(fabs)
RANVIER_C_FUNCTION(fmod)
RANVIER_C_FUNCTION(tan)
RANVIER_C_FUNCTION(asin)
RANVIER_C_FUNCTION(acos)
RANVIER_C_FUNCTION(atan2)
RANVIER_C_FUNCTION(asinh)
RANVIER_C_FUNCTION(acosh)
RANVIER_C_FUNCTION(atanh)
RANVIER_C_FUNCTION(erfc)
RANVIER_C_FUNCTION(nextafter)

#undef RANVIER_C_FUNCTION
#undef RANVIER_OWN_FUNCTION
#undef RANVIER_VECTOR_FUNCTION
#undef RANVIER_LIBRARY
#undef RANVIER_REAL_FUNCTION

template <class T>
RANVIER_HOST_DEVICE T rsqrt(T x) {
  return 1 / sqrt(x);
}
template <class T>
RANVIER_HOST_DEVICE T logistic(T x) {
  return 1 / (1 + exp(-x));
}
template <class T>
RANVIER_HOST_DEVICE T erf_inv(T x) {
  const T w = -math::detail::logarithm_of_one_plus(-x * x);
  return erf_inv_of(x, w, sqrt(w));
}
template <class T>
RANVIER_HOST_DEVICE T lgamma(T x) {
  return lgamma_of(x, fabs(x) - floor(fabs(x)));
}
template <class T>
RANVIER_HOST_DEVICE bool is_finite(T x) {
  return fabs(x) < math::detail::infinity();
}

// Arithmetic.

template <class T>
RANVIER_HOST_DEVICE T add(T a, T b) {
  return static_cast<T>(number(a) + number(b));
}
template <class T>
RANVIER_HOST_DEVICE T sub(T a, T b) {
  return static_cast<T>(number(a) - number(b));
}
template <class T>
RANVIER_HOST_DEVICE T mul(T a, T b) {
  return static_cast<T>(number(a) * number(b));
}
template <class T>
RANVIER_HOST_DEVICE T neg(T x) {
  return static_cast<T>(-number(x));
}

template <class T>
RANVIER_HOST_DEVICE T abs(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return x < 0 ? neg(x) : x;
  }
}

/// Zeros and NaN stay.
template <class T>
RANVIER_HOST_DEVICE T sign(T x) {
  const T unless_positive = x < 0 ? static_cast<T>(-1) : x;
  return x > 0 ? T{1} : unless_positive;
}

/// An integer over zero has all bits set.
template <class T>
RANVIER_HOST_DEVICE T div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return static_cast<T>(-1);
    if (kIsSigned<T> && b == static_cast<T>(-1)) return neg(a);
  }
  return a / b;
}

/// Has the sign of `a`. An integer modulo zero is itself.
template <class T>
RANVIER_HOST_DEVICE T rem(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return sub(a, mul(div(a, b), b));
  }
}

}  // namespace ranvier::fuse::op
