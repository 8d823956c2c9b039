// The nonlinearities of the recurrent cells, with the slopes that JAX gives them, at kinks too.
#pragma once

#include "ranvier/core/math.h"

namespace ranvier::rnn::detail {

/// In the order of `ranvier.pararnn.NONLINEARITIES`.
enum class Activation : uint8_t {
  kIdentity,
  kRelu,
  kLeakyRelu,
  kSilu,
  kGelu,
  kSelu,
  kElu,
  kTanh,
  kSigmoid,
  kHalfSigmoid,
  kExp,
  kSoftplus,
};
inline constexpr int kActivations = static_cast<int>(Activation::kSoftplus) + 1;

template <class V>
struct Activated {
  V value, slope;
};

// A GPU has its own functions of both types. The host's vectorise.
#ifndef __CUDACC__
using math::exp, math::expm1, math::log1p, math::tanh;
#endif

template <class T>
RANVIER_HOST_DEVICE Activated<T> sigmoid(T x) {
  const T s = 1 / (1 + exp(-x));
  return {s, s * (1 - s)};
}

template <class T>
RANVIER_HOST_DEVICE Activated<T> scaled_elu(T x, T above, T below) {
  const T e = expm1(x);
  return {x > 0 ? above * x : below * e, x > 0 ? above : below * (e + 1)};
}

template <class T>
RANVIER_HOST_DEVICE Activated<T> activate(Activation kind, T x) {
  switch (kind) {
    case Activation::kIdentity:
      break;
    case Activation::kRelu:
      return {x < 0 ? T{0} : x, x > 0 ? T{1} : T{0}};
    case Activation::kLeakyRelu: {
      const T slope = x >= 0 ? T{1} : static_cast<T>(0.01);
      return {slope * x, slope};
    }
    case Activation::kSilu: {
      const auto s = sigmoid(x);
      return {x * s.value, s.value + x * s.slope};
    }
    case Activation::kGelu: {  // (1 + tanh y) / 2 is the sigmoid of 2 y.
      constexpr auto kLinear = static_cast<T>(1.5957691216057308);
      constexpr auto kCubic = static_cast<T>(1.5957691216057308 * 0.044715);
      const auto s = sigmoid(x * (kLinear + kCubic * x * x));
      return {x * s.value, s.value + x * s.slope * (kLinear + 3 * kCubic * x * x)};
    }
    case Activation::kSelu:
      return scaled_elu(x, static_cast<T>(1.0507009873554805), static_cast<T>(1.7580993408473766));
    case Activation::kElu:
      return scaled_elu(x, T{1}, T{1});
    case Activation::kTanh: {
      const T t = tanh(x);
      return {t, (1 - t) * (1 + t)};
    }
    case Activation::kSigmoid:
      return sigmoid(x);
    case Activation::kHalfSigmoid: {
      const auto s = sigmoid(x);
      return {s.value / 2, s.slope / 2};
    }
    case Activation::kExp: {
      const T e = exp(x);
      return {e, e};
    }
    case Activation::kSoftplus: {
      const T e = exp(x > 0 ? -x : x);
      return {(x > 0 ? x : T{0}) + log1p(e), (x > 0 ? T{1} : e) / (1 + e)};
    }
  }
  return {x, 1};
}

}  // namespace ranvier::rnn::detail
