// The special functions that JAX's random numbers need. They use the approximations that XLA uses,
// so that a seed gives the same numbers but for rounding, and have no branches.
#pragma once

#include "ranvier/core/math.h"

namespace ranvier::fuse::op {

/// The coefficients are those of M. Giles, "Approximating the erfinv function" (2010).
template <class T>
RANVIER_HOST_DEVICE T erf_inv_of(T x, T w, T root_of_w) {
  using math::detail::polynomial;
  T factor = 0;
  if constexpr (kIsSame<T, float>) {
    const float middle = polynomial(w - 2.5F, 1.50140941F, 0.246640727F, -0.00417768164F,
                                    -0.00125372503F, 0.00021858087F, -4.39150654e-06F,
                                    -3.5233877e-06F, 3.43273939e-07F, 2.81022636e-08F);
    const float tail = polynomial(root_of_w - 3, 2.83297682F, 1.00167406F, 0.00943887047F,
                                  -0.0076224613F, 0.00573950773F, -0.00367342844F, 0.00134934322F,
                                  0.000100950558F, -0.000200214257F);
    factor = w < 5 ? middle : tail;
  } else {
    const double middle = polynomial(
        w - 3.125, 1.6536545626831027356, 0.24015818242558961693, -0.0060336708714301490533,
        -0.00074070253416626697512, 0.0001867342080340571352, -1.3882523362786468719e-05,
        -1.3654692000834678645e-06, 4.2347877827932403518e-07, -2.9070369957882005086e-08,
        -4.1126339803469836976e-09, 1.051212273321532285e-09, -5.4154120542946279317e-11,
        -1.2975133253453532498e-11, 2.6335093153082322977e-12, -8.1519341976054721522e-14,
        -4.0545662729752068639e-14, 6.6376381343583238325e-15, 2.0972767875968561637e-17,
        -1.333171662854620906e-16, 1.115787767802518096e-17, 1.2858480715256400167e-18,
        -1.685059138182016589e-19, -3.6444120640178196996e-21);
    const double tail =
        polynomial(root_of_w - 3.25, 3.0838856104922207635, 1.0052589676941592334,
                   0.005370914553590063617, -0.0037512085075692412107, 0.0024914420961078508066,
                   -0.0016882755560235047313, 0.00095328937973738049703, -0.0003550375203628474796,
                   2.4031110387097893999e-05, 6.8284851459573175448e-05, -4.7318229009055733981e-05,
                   1.2475304481671778723e-05, 2.9234449089955446044e-06, -4.013867526981545969e-06,
                   1.5027403968909827627e-06, 1.8239629214389227755e-08, -2.7517406297064545428e-07,
                   9.0756561938885390979e-08, 2.2137376921775787049e-09);
    const double far_tail = polynomial(
        root_of_w - 5, 4.8499064014085844221, 1.0103004648645343977, -0.00013871931833623122026,
        -0.00021503011930044477347, 7.5995277030017761139e-05, -1.9681778105531670567e-05,
        4.5260625972231537039e-06, -9.9298272942317002539e-07, 2.2900482228026654717e-07,
        -6.7711997758452339498e-08, 2.9147953450901080826e-08, -1.4960026627149240478e-08,
        7.6157012080783393804e-09, -3.7894654401267369937e-09, 1.5076572693500548083e-09,
        -2.5556418169965252055e-10, -2.7109920616438573243e-11);
    factor = w < 16 ? tail : far_tail;
    factor = w < 6.25 ? middle : factor;
  }
  return (x * x == 1 ? math::detail::infinity() : factor) * x;
}

/// Lanczos's approximation with g = 7, and Euler's reflection below 1/2.
template <class T>
RANVIER_HOST_DEVICE T lgamma_of(T x, T fraction_of_size) {
  using math::detail::infinity;
  const auto log = [](T y) { return math::detail::logarithm_plus(y, T{0}); };
  const T z = x < T{0.5} ? -x : x - 1;
  const auto terms = [&](auto... coefficients) {
    T sum = 1;
    T place = 0;
    ((sum += static_cast<T>(coefficients) / (z + (place += 1))), ...);
    return sum;
  };
  const T sum =
      terms(676.5203681218851, -1259.1392167224028, 771.32342877765313, -176.61502916214059,
            12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7);
  const T log_t =
      static_cast<T>(2.0149030205422647) + math::detail::logarithm_of_one_plus(z / T{7.5});
  const T direct =
      static_cast<T>(0.9189385332046728) + (z + T{0.5} - (z + T{7.5}) / log_t) * log_t + log(sum);

  // sin(pi f) / pi, by Horner's rule on its series.
  const T f = fraction_of_size > T{0.5} ? 1 - fraction_of_size : fraction_of_size;
  const auto sine = [square = f * f * static_cast<T>(9.869604401089358)](auto... divisors) {
    T series = 1;
    ((series = 1 - series * square * static_cast<T>(1.0 / divisors)), ...);
    return series;
  };
  const T reflected = -log(f * sine(420, 342, 272, 210, 156, 110, 72, 42, 20, 6)) - direct;
  const T result = x < T{0.5} ? (f == 0 ? infinity() : reflected) : direct;
  return z == infinity() ? infinity() : result;
}

}  // namespace ranvier::fuse::op
