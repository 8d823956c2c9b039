// Runs the host compiler or nvcc for one request, and explains their failures.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "jit/files.h"
#include "jit/toolchain.h"
#include "ranvier/compiler.h"

namespace ranvier::jit {

/// All that is known of a build before it starts, the source aside.
struct Plan {
  /// Finds the tools. `request` must outlive the plan.
  Plan(const BuildRequest& request, const std::string& include_directory);

  /// Hashes everything here that decides the result.
  std::string key() const;
  bool is_cuda() const { return request.language == Language::kCuda; }

  const BuildRequest& request;
  Tool host;
  Tool nvcc;
  /// Ranvier's, then the user's.
  std::vector<std::string> include_paths;
  /// For compiling and linking, and for linking alone.
  std::vector<std::string> flags;
  std::vector<std::string> link_flags;
  /// All the flags that the user gave in any way, those in response files included.
  std::vector<std::string> user_flags;
};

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

}  // namespace ranvier::jit
