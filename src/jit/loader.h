// Loads libraries. None is ever unloaded: compiled programs may hold its addresses.
#pragma once

#include "jit/cache.h"
#include "ranvier/compiler.h"

namespace ranvier::jit {

struct Loader {
  /// Loads a private copy of `file.contents`, which nothing done to the cache can disturb. With
  /// `in_place`, loads `file.path` itself where it can, so that a debugger or profiler finds it.
  static Module load(const CachedFile& file, const std::vector<std::string>& function_names,
                     bool in_place);

  /// In the order of the module's function names.
  static const std::vector<const Kernel*>& kernels(const Module& module) { return module.kernels_; }
};

}  // namespace ranvier::jit
