// From C++ source text that Ranvier generated to a function that can be called.
#pragma once

#include <string>
#include <vector>

namespace ranvier::toolchain {

struct HostProgram {
  std::string name;  ///< For messages and for the cache.
  /// C++17. It includes all that it uses, unless the preamble does.
  std::string source;
  /// Beyond -O3 and those that make a shared library.
  std::vector<std::string> flags;
  /// Holds Ranvier's headers; see ranvier/include_directory.h.
  std::string include_directory;
  /// Comes before `source`, and before each of the parts.
  std::string preamble;
  /// More definitions. They need nothing of one another, so several compilers may run at once.
  std::vector<std::string> parts;
};

/// Compiles the program with the host's compiler unless the cache has it, loads it for the rest of
/// the process, and returns the address of `symbol`. The source declares that as
/// `extern "C" [[gnu::visibility("default")]]`. Throws Error, of the kind
/// HostCompilerNotFoundError, HeaderNotFoundError, CompilationError or KernelLoadError.
void* compile_and_find(const HostProgram& program, const char* symbol);

}  // namespace ranvier::toolchain
