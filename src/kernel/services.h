// What the engine lends to users' kernels, which are not linked to it.
#pragma once

#include <span>

namespace ranvier::jit {

/// A library asks for `table` by exporting a pointer named `variable`, which is set when it loads.
struct Service {
  const char* variable;
  const void* table;
};

/// Defined in src/services.cc, above the parts that offer one.
std::span<const Service> services();

}  // namespace ranvier::jit
