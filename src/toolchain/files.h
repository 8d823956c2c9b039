// Files and the environment. Paths are strings; failures throw Error("KernelError").
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::toolchain {

/// The whole of a regular file, or nothing (with errno set) if it cannot be read.
std::optional<std::string> read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);

/// Names in a directory, sorted; none if it cannot be read.
std::vector<std::string> list_directory(const std::string& path);

/// Makes a directory and its parents. Returns whether it exists afterwards.
bool make_directories(const std::string& path);

/// Removes what it can of a file or a tree, following no link.
void remove_tree(const std::string& path) noexcept;

/// Against the working directory, with a leading "~/" expanded. Links are left alone.
std::string absolute_path(const std::string& path);

/// With every link resolved, or `path` itself if it does not exist.
std::string real_path(const std::string& path);
std::string parent_of(const std::string& path);
bool is_directory(const std::string& path);
bool is_file(const std::string& path);

/// TMPDIR, or /tmp.
std::string temporary_root();

/// An environment variable, or "".
std::string environment(const char* name);

/// RANVIER_<name>, or else BRAINEVENT_<name>, or "".
std::string setting(std::string_view name);

/// A fresh directory, `prefix` plus six characters, removed with all it holds on destruction.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(const std::string& prefix);
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int owner_;  // A forked child must leave its parent's directory alone.
};

/// Owns a file descriptor; a negative one stands for failure.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  void reset(int number = -1);

  /// Returns whether all of `bytes` was written.
  bool write(std::string_view bytes) const;

 private:
  int number_;
};

/// Throws "Cannot <action> <path>: <errno's text>."
[[noreturn]] void throw_file_error(std::string_view action, const std::string& path);

}  // namespace ranvier::toolchain
