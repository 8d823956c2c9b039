// Elementary functions without branches or calls, so that loops over them vectorise.
//
// Each is within 2 units in the last place (tanh of a double within 4) wherever argument and result
// are normal numbers. They use only operations that IEEE 754 rounds exactly, so every processor
// gives the same bits if the compiler contracts none. Some of float's work in double, where short
// series are accurate enough. Coefficients in decimals are minimax fits.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::math {
namespace detail {

inline constexpr double kLn2 = 0.6931471805599453;
inline constexpr double kLog2E = 1.4426950408889634;
/// Adding this rounds a smaller number to an integer, which the sum's lowest bits then hold.
inline constexpr double kRounder = 0x1.8p52;

RANVIER_HOST_DEVICE float infinity() { return bit_cast<float>(0x7f800000U); }
RANVIER_HOST_DEVICE float not_a_number() { return bit_cast<float>(0x7fc00000U); }

RANVIER_HOST_DEVICE float with_sign(float size, float sign) {
  return bit_cast<float>((bit_cast<uint32_t>(size) & 0x7fffffffU) |
                         (bit_cast<uint32_t>(sign) & 0x80000000U));
}

/// NaN stays.
template <class T>
RANVIER_HOST_DEVICE T limit(T x, T bound) {
  x = x > bound ? bound : x;
  return x < -bound ? -bound : x;
}

/// c0 + c1 x + c2 x^2 + ...
template <class T, class... Rest>
RANVIER_HOST_DEVICE T polynomial(T x, T c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return c0 + x * polynomial<T>(x, rest...);
  }
}

/// e^x = scale (1 + excess), where scale is a power of two.
struct Exponential {
  double scale;
  double excess;

  RANVIER_HOST_DEVICE explicit Exponential(double x) {
    x = limit(x, 200.0);
    const double shifted = x * kLog2E + kRounder;
    const double r = x - (shifted - kRounder) * kLn2;
    scale = bit_cast<double>((bit_cast<uint64_t>(shifted) + 1023) << 52);
    excess = r * polynomial(r, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040,
                            1.0 / 40320);
  }

  RANVIER_HOST_DEVICE double value() const { return scale * excess + scale; }
  RANVIER_HOST_DEVICE double minus_one() const { return scale * excess + (scale - 1); }
};

RANVIER_HOST_DEVICE double logarithm(double x) {
  // x = 2^k m with m between the square roots of 1/2 and 2, and log m = 2 atanh((m - 1) / (m + 1)).
  const uint64_t biased = (bit_cast<uint64_t>(x) + 0x00095f619980c433U) >> 52;
  const auto m = bit_cast<double>(bit_cast<uint64_t>(x) - ((biased - 1023) << 52));
  const double k = bit_cast<double>(biased | bit_cast<uint64_t>(0x1p52)) - (0x1p52 + 1023);
  const double s = (m - 1) / (m + 1);
  double result =
      k * kLn2 + s * polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
  result = x < infinity() ? result : x;
  result = x == 0 ? -infinity() : result;
  return x < 0 ? not_a_number() : result;
}

/// An integer next to x, or x if it is one.
RANVIER_HOST_DEVICE double nearest(double x) {
  const double rounder = x < 0 ? -0x1p52 : 0x1p52;
  return x * x < 0x1p104 ? (x + rounder) - rounder : x;
}

/// sin(x + turns pi / 2). The argument is reduced exactly, however large: `pieces` sum to 2 / pi,
/// and are so short that their products with a float are not rounded.
template <class... Pieces>
RANVIER_HOST_DEVICE float sine(double x, uint64_t turns, Pieces... pieces) {
  const auto modulo_four = [](double y) { return y - 4 * nearest(y / 4); };
  const double shifted = (... + modulo_four(x * pieces)) + kRounder;
  const double r = ((kRounder - shifted) + ... + modulo_four(x * pieces)) * 1.5707963267948966;
  turns += bit_cast<uint64_t>(shifted);
  const double odd = r * polynomial(r * r, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880);
  const double even =
      polynomial(r * r, 1.0, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800);
  const auto size = bit_cast<uint64_t>((turns & 1U) != 0 ? even : odd);
  return static_cast<float>(bit_cast<double>(size ^ ((turns & 2U) << 62)));
}

RANVIER_HOST_DEVICE float turned_sine(float x, uint64_t turns) {
  return sine(x, turns, 0xa2f9836p-28, 0xe4e4415p-56, 0x29fc275p-84, 0x7d1f534p-112, 0xddc0db6p-140,
              0x295993cp-168, 0x439041fp-196);
}

/// What the functions that work in their argument's own type need of it.
template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr Bits kFraction = 23, kBias = 127;
  /// Their sum is log 2, and the first's product with an exponent is exact.
  static constexpr float kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  /// Beyond the first e^x overflows, and beyond the second it underflows.
  static constexpr float kMostPower = 89, kLeastPower = -105;

  /// (e^r - 1 - r) / r^2, for r up to half of log 2.
  RANVIER_HOST_DEVICE static float exp_tail(float r) {
    return polynomial(r, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  }
  /// (2 atanh(s) / s - 2) / z, where z = s^2 is below 0.03.
  RANVIER_HOST_DEVICE static float log_tail(float z) {
    return polynomial(z, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  }
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr Bits kFraction = 52, kBias = 1023;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kMostPower = 710, kLeastPower = -746;

  RANVIER_HOST_DEVICE static double exp_tail(double r) {
    const double z = r * r;
    return polynomial(z, 1.0 / 2, 1.0 / 24, 1.0 / 720, 1.0 / 40320, 1.0 / 3628800,
                      1.0 / 479001600) +
           r * polynomial(z, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880, 1.0 / 39916800,
                          1.0 / 6227020800);
  }
  RANVIER_HOST_DEVICE static double log_tail(double z) {
    return polynomial(z, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15, 2.0 / 17,
                      2.0 / 19, 2.0 / 21);
  }
};

/// x = k log 2 + high + low, for an integer k.
template <class T>
struct Reduced {
  using F = Format<T>;
  using Bits = typename F::Bits;

  Bits k;
  T high, low;

  RANVIER_HOST_DEVICE Reduced(T x, T least) {
    x = x > F::kMostPower ? F::kMostPower : x;
    x = x < least ? least : x;
    constexpr auto kOwnRounder = static_cast<T>(Bits{3} << (F::kFraction - 1));
    const T shifted = x * static_cast<T>(kLog2E) + kOwnRounder;
    k = bit_cast<Bits>(shifted) - bit_cast<Bits>(kOwnRounder);
    high = x - (shifted - kOwnRounder) * F::kLn2High;
    low = (shifted - kOwnRounder) * -F::kLn2Low;
  }

  RANVIER_HOST_DEVICE T tail() const {
    const T r = high + low;
    return r * r * F::exp_tail(r);
  }
};

template <class T>
RANVIER_HOST_DEVICE T exponential(T x) {
  using F = Format<T>;
  const Reduced<T> parts(x, F::kLeastPower);
  // 2^k in two factors, since it need not be a number of the type itself.
  const auto twice_biased = parts.k + 2 * F::kBias;
  const auto half = twice_biased >> 1;
  return (1 + ((parts.high + parts.low) + parts.tail())) * bit_cast<T>(half << F::kFraction) *
         bit_cast<T>((twice_biased - half) << F::kFraction);
}

template <class T>
RANVIER_HOST_DEVICE T exponential_minus_one(T x) {
  using F = Format<T>;
  const Reduced<T> parts(x, -40);
  const auto half = bit_cast<T>((parts.k + F::kBias - 1) << F::kFraction);
  const T result = 2 * ((half * parts.high + (half - T{0.5})) + half * (parts.low + parts.tail()));
  return x * x < T{0x1p-120} ? x : result;
}

/// log x + `more`, where `more` is small.
template <class T>
RANVIER_HOST_DEVICE T logarithm_plus(T x, T more) {
  using F = Format<T>;
  using Bits = typename F::Bits;
  constexpr auto kUnit = static_cast<T>(Bits{1} << F::kFraction);
  // x = 2^k (1 + f), and log(1 + f) = 2 atanh s.
  const Bits to_one = bit_cast<Bits>(T{1}) - bit_cast<Bits>(static_cast<T>(0.7071067811865476));
  const Bits biased = (bit_cast<Bits>(x) + to_one) >> F::kFraction;
  const T f = bit_cast<T>(bit_cast<Bits>(x) - ((biased - F::kBias) << F::kFraction)) - 1;
  const T k = bit_cast<T>(biased | bit_cast<Bits>(kUnit)) - (kUnit + F::kBias);
  const T s = f / (2 + f);
  const T half_square = f * f / 2;
  const T rest = s * (half_square + s * s * F::log_tail(s * s)) + (k * F::kLn2Low + more);
  T result = k * F::kLn2High + (f - (half_square - rest));
  result = x < infinity() ? result : x;
  result = x == 0 ? -infinity() : result;
  return x < 0 ? not_a_number() : result;
}

template <class T>
RANVIER_HOST_DEVICE T logarithm_of_one_plus(T x) {
  const T sum = 1 + x;
  const T result = logarithm_plus(sum, (x - (sum - 1)) / sum);
  return x == 0 ? x : result;
}

}  // namespace detail

RANVIER_HOST_DEVICE double exp(double x) { return detail::exponential(x); }
RANVIER_HOST_DEVICE double expm1(double x) { return detail::exponential_minus_one(x); }
RANVIER_HOST_DEVICE double log(double x) { return detail::logarithm_plus(x, 0.0); }
RANVIER_HOST_DEVICE double log1p(double x) { return detail::logarithm_of_one_plus(x); }

RANVIER_HOST_DEVICE double tanh(double x) {
  const double size = detail::limit(x < 0 ? -x : x, 20.0);
  const double e = expm1(2 * size);
  return (x < 0 ? -e : e) / (e + 2);
}

RANVIER_HOST_DEVICE float exp(float x) { return detail::exponential(x); }
RANVIER_HOST_DEVICE float expm1(float x) { return detail::exponential_minus_one(x); }

RANVIER_HOST_DEVICE float exp2(float x) {
  return static_cast<float>(detail::Exponential(x * detail::kLn2).value());
}

RANVIER_HOST_DEVICE float log(float x) { return detail::logarithm_plus(x, 0.0F); }
RANVIER_HOST_DEVICE float log1p(float x) { return detail::logarithm_of_one_plus(x); }

RANVIER_HOST_DEVICE float tanh(float x) {
  const float size = detail::with_sign(x, 1);
  const float z = x * x;
  const float near = size + size * z *
                                detail::polynomial(z, -0.333332807F, 0.133314416F, -0.0537397154F,
                                                   0.020639088F, -0.00570498733F);
  const float far = 1 - 2 / (exp(2 * size) + 1);
  return detail::with_sign(size < 0.625F ? near : far, x);
}

RANVIER_HOST_DEVICE float sinh(float x) {
  const double e = detail::Exponential(detail::with_sign(x, 1)).minus_one();
  return detail::with_sign(static_cast<float>((e + e / (e + 1)) / 2), x);
}

RANVIER_HOST_DEVICE float cosh(float x) {
  const double e = detail::Exponential(x).value();
  return static_cast<float>((e + 1 / e) / 2);
}

RANVIER_HOST_DEVICE float atan(float x) {
  const float size = detail::with_sign(x, 1);
  const float t = size > 1 ? 1 / size : size;
  const float z = t * t;
  const float angle =
      t + t * z *
              detail::polynomial(z, -0.333331525F, 0.199937731F, -0.142110556F, 0.106660046F,
                                 -0.0755221471F, 0.0432118624F, -0.0163679291F, 0.00292069232F);
  return detail::with_sign(size > 1 ? 1.57079637F - (angle + 4.371139e-8F) : angle, x);
}

RANVIER_HOST_DEVICE float erf(float x) {
  const float size = detail::limit(detail::with_sign(x, 1), 4.0F);
  const float excess =
      detail::polynomial(size * size, 0.128379166F, -0.37612626F, 0.112835854F, -0.0268538129F,
                         0.00518832868F, -0.000801020069F, 7.85388256e-05F);
  // The product of a tiny size and the excess would be flushed to zero.
  const float near = size < 0x1p-60F ? size * 1.12837917F : size + size * excess;
  const float far =
      1 - exp(detail::polynomial(size - 1, -1.84960556F, -2.6389668F, -0.843117595F, -0.0415034965F,
                                 0.00989546068F, -0.0018293832F, 0.000186379213F));
  return detail::with_sign(size < 1 ? near : far, x);
}

RANVIER_HOST_DEVICE float sin(float x) { return x == 0 ? x : detail::turned_sine(x, 0); }
RANVIER_HOST_DEVICE float cos(float x) { return detail::turned_sine(x, 1); }

/// With the special cases of C's `pow`.
RANVIER_HOST_DEVICE float pow(float x, float y) {
  const float size = detail::with_sign(x, 1);
  const double exponent = y;
  auto result = static_cast<float>(detail::Exponential(exponent * detail::logarithm(size)).value());
  result = size == 1 && y == y ? 1 : result;  // NOLINT(misc-redundant-expression)
  const bool is_whole = detail::nearest(exponent) == exponent;
  const bool is_even = detail::nearest(exponent / 2) == exponent / 2;
  const float fractional = x < 0 && size < detail::infinity() ? detail::not_a_number() : result;
  result = is_even ? result : is_whole ? detail::with_sign(result, x) : fractional;
  return y == 0 || x == 1 ? 1 : result;
}

}  // namespace ranvier::math
