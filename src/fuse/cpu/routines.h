// Routines: the stages of a loop that are neither generated nor products. The library has "sort",
// "cumulate" and "tridiagonal solve", and users' kernels are added as they are needed.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "ranvier/core/dtype_enum.h"
#include "ranvier/cpu/executor.h"

namespace ranvier::fuse {

/// What one call of a routine gets. Arrays are row-major.
struct Invocation {
  struct Array {
    void* data;
    std::span<const int64_t> shape;
    DType dtype;
  };

  std::vector<Array> inputs, outputs;
  std::span<const int64_t> settings;
  cpu::Executor* executor = nullptr;
};

using Routine = std::function<void(const Invocation&)>;

/// Keeps it for the rest of the process, unless one has that name already. `explain` shows the name
/// up to its first '#'.
void add_routine(const std::string& name, const Routine& routine);

/// Throws InvalidArgument if there is none.
const Routine& routine_named(const std::string& name);

}  // namespace ranvier::fuse
