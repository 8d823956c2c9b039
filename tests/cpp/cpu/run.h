#pragma once

#include <vector>

#include "ranvier/product.h"

namespace ranvier::testing {

/// Runs with exactly the scratch memory asked for, full of junk.
inline void run(const Product& product, cpu::Executor* executor = nullptr) {
  std::vector<std::byte> scratch(cpu::scratch_bytes(product), std::byte{0xff});
  cpu::run(product, scratch, executor);
}

inline std::vector<std::byte> result_bytes(const Product& product) {
  const auto* bytes = static_cast<const std::byte*>(product.result);
  return {bytes, bytes + product.groups * product.result_size() * size_of(product.result_dtype)};
}

}  // namespace ranvier::testing
