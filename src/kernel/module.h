// From a library to a Module, with the kernels that it exports.
#pragma once

#include "ranvier/compiler.h"
#include "toolchain/cache.h"

namespace ranvier::jit {

struct Loader {
  /// See `toolchain::load_library`.
  static Module load(const toolchain::CachedFile& file,
                     const std::vector<std::string>& function_names, bool in_place);

  /// In the order of the module's function names.
  static const std::vector<const Kernel*>& kernels(const Module& module) { return module.kernels_; }
};

}  // namespace ranvier::jit
