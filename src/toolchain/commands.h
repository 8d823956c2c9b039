// Runs the host compiler or nvcc for one request, and explains their failures.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "toolchain/compilers.h"
#include "toolchain/files.h"

namespace ranvier::toolchain {

/// What a caller asks of the compilers.
struct Options {
  /// For messages and for the cache.
  std::string name;
  bool is_cuda = false;
  std::vector<std::string> compile_flags;
  std::vector<std::string> link_flags;
  std::vector<std::string> include_paths;
  int optimization_level = 3;
  /// For CUDA alone; see `find_architectures`.
  std::vector<std::string> architectures;
  bool fast_math = false;
  /// Programs to use instead of searching.
  std::string host_compiler;
  std::string nvcc;
};

/// All that is known of a build before it starts, the source aside.
struct Plan {
  /// Finds the tools.
  explicit Plan(const Options& options);

  /// Hashes everything here that decides the result.
  std::string key() const;

  std::string name;
  bool is_cuda;
  Tool host;
  Tool nvcc;
  /// Absolute.
  std::vector<std::string> include_paths;
  /// For compiling and linking, and for linking alone.
  std::vector<std::string> flags;
  std::vector<std::string> link_flags;
  /// All the flags that the user gave in any way, those in response files included.
  std::vector<std::string> user_flags;
};

/// `include_directory` as an absolute path. Throws Error("HeaderNotFoundError") unless Ranvier's
/// headers are there.
std::string own_headers(const std::string& include_directory);

/// One file for the compiler.
struct Unit {
  std::string text;
  /// Where its quoted includes are looked for first.
  std::vector<std::string> neighbourhoods;
};

/// One attempt at a plan. `preprocess` and `compile` may run on several threads at once, each with
/// its own `index`. All throw CompilationError or one of its relatives.
class Commands {
 public:
  Commands(const Plan& plan, const std::string& scratch);

  std::string preprocess(const Unit& unit, size_t index);
  void compile(const Unit& unit, size_t index);
  /// Links the first `count` units and returns the library's bytes.
  std::string link(size_t count);

  /// Every file that was read, but for those in the scratch directory.
  const std::vector<std::string>& dependencies() const { return dependencies_; }
  /// A dependency for a build that read files which nothing lists. Since it is about to vanish,
  /// such an entry is never trusted.
  std::string untrusted() const { return path_of(0, ".o"); }
  /// The commands that ran, and what they printed.
  const std::vector<std::string>& transcript() const { return transcript_; }

 private:
  std::string path_of(size_t index, const char* extension) const;
  std::vector<std::string> start_command() const;
  std::vector<std::string> unit_command(const Unit& unit, size_t index);
  std::string alias_of(const std::string& directory);
  std::string without_aliases(std::string text);
  void run(const std::vector<std::string>& command, const char* stage, const Unit* unit);

  const Plan& plan_;
  std::string work_;
  std::optional<ScratchDirectory> plain_work_;
  std::recursive_mutex mutex_;
  std::vector<std::string> aliased_;
  std::vector<std::string> dependencies_;
  std::vector<std::string> transcript_;
};

}  // namespace ranvier::toolchain
