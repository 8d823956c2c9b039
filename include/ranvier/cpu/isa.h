// Run-time choice of instruction set. A kernel is written once, as a generic lambda, and
// `with_isa` compiles a copy of it, and of all that it calls, for each set.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#ifdef __x86_64__
#define RANVIER_TARGET_AVX2 gnu::target("avx2,fma,bmi,bmi2,lzcnt,popcnt,f16c")
#define RANVIER_TARGET_AVX512 \
  gnu::target("avx2,fma,bmi,bmi2,lzcnt,popcnt,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512cd")
#endif

namespace ranvier::cpu {

enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

/// The best set that this processor runs.
inline Isa best_isa() {
#ifdef __x86_64__
  // Every processor with AVX2, FMA and BMI2 has the rest of RANVIER_TARGET_AVX2.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::kBaseline;
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512cd");
  return has_avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

namespace detail {

inline std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> chosen = [] {
    const char* limit = std::getenv("RANVIER_ISA");
    const std::string_view name = limit == nullptr ? "" : limit;
    if (name == "baseline") return Isa::kBaseline;
    return name == "avx2" ? std::min(Isa::kAvx2, best_isa()) : best_isa();
  }();
  return chosen;
}

}  // namespace detail

/// The set in use: the best, unless `limit_isa` or RANVIER_ISA (avx2, baseline) asks for less.
inline Isa current_isa() { return detail::chosen_isa().load(std::memory_order_relaxed); }

inline void limit_isa(Isa limit) { detail::chosen_isa() = std::min(limit, best_isa()); }

namespace detail {

template <Isa kSet>
struct IsaTag {
  static constexpr Isa kIsa = kSet;
  static constexpr int kVectorBytes = 16 << static_cast<int>(kSet);
};

template <class Kernel>
[[gnu::flatten, gnu::noinline]] auto on_baseline(const Kernel& kernel) {
  return kernel(IsaTag<Isa::kBaseline>{});
}

#ifdef __x86_64__
template <class Kernel>
[[RANVIER_TARGET_AVX2, gnu::flatten]] auto on_avx2(const Kernel& kernel) {
  return kernel(IsaTag<Isa::kAvx2>{});
}

template <class Kernel>
[[RANVIER_TARGET_AVX512, gnu::flatten]] auto on_avx512(const Kernel& kernel) {
  return kernel(IsaTag<Isa::kAvx512>{});
}
#endif

/// Calls `kernel(IsaTag)`, compiled for the current set. Functions that use intrinsics carry the
/// set's target attribute. No function takes or returns a vector register by value: where the
/// compiler does not inline, caller and callee would disagree on how it is passed.
template <class Kernel>
auto with_isa(const Kernel& kernel) {
#ifdef __x86_64__
  const Isa isa = current_isa();
  if (isa == Isa::kAvx512) return on_avx512(kernel);
  if (isa == Isa::kAvx2) return on_avx2(kernel);
#endif
  return on_baseline(kernel);
}

}  // namespace detail
}  // namespace ranvier::cpu
