#include "cpu/requirement.h"

#include <cstring>

#include "ranvier/error.h"

namespace ranvier::cpu {

void Requirement::check(const uint8_t* flags, const void* values, DType dtype,
                        int64_t count) const {
  using detail::concat;
  const void* bad = count > 0 ? std::memchr(flags, 0, count) : nullptr;
  if (bad == nullptr) return;
  const int64_t at = static_cast<const uint8_t*>(bad) - flags;
  const std::string value = visit_dtype(dtype, [&]<class T>(TypeTag<T>) {
    const T element = static_cast<const T*>(values)[at];
    if constexpr (kIsHalf<T>) {
      return concat(convert<float>(element));
    } else {
      return concat(+element);
    }
  });
  const std::string position = trial_size > 1 ? concat("[", at % trial_size, "]") : "";
  throw InvalidArgument(concat(name, position, " is ", value, "; ", rule));
}

}  // namespace ranvier::cpu
