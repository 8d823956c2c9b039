// Loads libraries. None is ever unloaded: compiled programs may hold its addresses.
#pragma once

#include <string>
#include <string_view>

#include "toolchain/cache.h"

namespace ranvier::toolchain {

/// Loads a private copy of `file.contents`, which nothing done to the cache can disturb, and
/// returns its handle for dlsym. Equal contents give the same handle. With `in_place`, loads
/// `file.path` itself where it can, so that a debugger or profiler finds it.
void* load_library(const CachedFile& file, bool in_place);

/// Throws Error("KernelLoadError").
[[noreturn]] void refuse_library(const std::string& path, std::string_view reason);

}  // namespace ranvier::toolchain
