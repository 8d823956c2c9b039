// Compiles, caches and loads C++ and CUDA kernels at run time: see docs/compiling-kernels.md.
// Failures throw ranvier::Error, whose kind is the name of the matching Python exception.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ranvier/include_directory.h"

namespace ranvier::cpu {
class Executor;
}

namespace ranvier::kernel {
class Tensor;  // In ranvier/kernel.h.
}

namespace ranvier::jit {

enum class Language : uint8_t { kCpp, kCuda };

/// Text, or else the file at `path`.
struct Source {
  std::string text;
  std::string path;
};

/// A function to export. Without tokens, they are read from its signature.
struct Function {
  std::string name;
  std::optional<std::vector<std::string>> tokens;
};

enum class Notice : uint8_t { kProgress, kWarning };

struct BuildRequest {
  std::string name;
  std::vector<Source> sources;
  /// None: those with a `// @BE` annotation.
  std::vector<Function> functions;
  /// Source that launches or defines a CUDA kernel is built as CUDA in any case.
  Language language = Language::kCpp;
  /// Compile the sources apart and in parallel, instead of joining them into one unit.
  bool separate = false;
  /// The most compilers to run at once; 0 is one for each core.
  int workers = 0;

  std::vector<std::string> compile_flags;
  std::vector<std::string> link_flags;
  std::vector<std::string> include_paths;
  int optimization_level = 3;

  /// Such as "8.6" or "sm_86". None: the environment's, or else those of the GPUs present.
  std::vector<std::string> architectures;
  bool fast_math = false;
  bool allow_cuda_graph = true;

  /// Programs to use instead of searching.
  std::string host_compiler;
  std::string nvcc;

  /// Stands in for the cache directory unless empty.
  std::string cache_directory;
  bool force_rebuild = false;

  /// Receives commands, compilers' warnings, and word of any slower path taken. It is called on
  /// the caller's thread.
  std::function<void(Notice, const std::string&)> notify;
};

/// The value of an attribute. It is converted to the parameter's type, or refused if it does not
/// fit. A 16-bit float takes a double.
using Scalar = std::variant<bool, int64_t, uint64_t, double>;

class Kernel;

/// A loaded library. Its code stays loaded, and unchanged, until the process ends.
class Module {
 public:
  /// Loads a library that `build` made.
  Module(const std::string& path, const std::vector<std::string>& function_names);

  const std::string& path() const { return path_; }
  const std::vector<std::string>& function_names() const { return function_names_; }
  /// Equal for modules of the same source, headers, flags and compiler.
  const std::string& content_hash() const { return content_hash_; }

  /// `executor` serves `parallel_for`; `stream` is a cudaStream_t.
  void call(std::string_view function, const std::vector<kernel::Tensor>& args,
            const std::vector<kernel::Tensor>& rets,
            const std::map<std::string, Scalar>& attributes = {}, cpu::Executor* executor = nullptr,
            void* stream = nullptr) const;

 private:
  friend struct Loader;
  Module() = default;

  std::string path_;
  std::string content_hash_;
  std::vector<std::string> function_names_;
  std::vector<const Kernel*> kernels_;
};

/// Builds the request unless the cache has it, and loads it. `include_directory` holds
/// ranvier/kernel.h; under find_package(ranvier) it may be left out.
Module build(const BuildRequest& request,
             const std::string& include_directory = default_include_directory());

}  // namespace ranvier::jit
