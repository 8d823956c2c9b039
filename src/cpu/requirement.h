// The check of values that are known only when a program runs.
#pragma once

#include <cstdint>
#include <string>

#include "ranvier/core/dtype.h"

namespace ranvier::cpu {

/// What to say about an element that is not as required: "<name>[3] is -1; <rule>".
struct Requirement {
  std::string name;
  std::string rule;
  /// Elements in each trial's array. Positions count from its start; a lone element has none.
  int64_t trial_size = 1;

  /// Throws InvalidArgument for the first of `count` values whose flag is 0.
  void check(const uint8_t* flags, const void* values, DType dtype, int64_t count) const;
};

}  // namespace ranvier::cpu
