#include <atomic>
#include <cstring>

#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"
#include "ranvier/product.h"

namespace ranvier::cpu {
namespace {

/// Adding 1 to an exponent of all ones carries into the sign's place.
template <class Word>
bool has_no_full_exponent(const void* data, int64_t count, int mantissa_bits, Executor* executor) {
  constexpr int kSign = 8 * sizeof(Word) - 1;
  const auto one = static_cast<Word>(Word{1} << mantissa_bits);
  const auto exponent = static_cast<Word>((Word{1} << kSign) - one);
  std::atomic<bool> is_finite = true;
  const auto check = [&](int64_t begin, int64_t end) {
    const Word carries = detail::with_isa([=](auto /*isa*/) {
      Word any = 0;
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) {
        Word word;
        std::memcpy(&word, static_cast<const Word*>(data) + i, sizeof(Word));
        any |= static_cast<Word>((word & exponent) + one);
      }
      return any;
    });
    if (carries >> kSign != 0) is_finite = false;
  };
  detail::Resources{{}, executor}.for_ranges(count, count, 4 * detail::kTaskElements, check);
  return is_finite;
}

}  // namespace

bool all_finite(const void* data, DType dtype, int64_t count, Executor* executor) {
  if (!is_floating(dtype)) return true;
  if (dtype == DType::kFloat32) return has_no_full_exponent<uint32_t>(data, count, 23, executor);
  if (dtype == DType::kFloat64) return has_no_full_exponent<uint64_t>(data, count, 52, executor);
  return has_no_full_exponent<uint16_t>(data, count, dtype == DType::kFloat16 ? 10 : 7, executor);
}

}  // namespace ranvier::cpu
