// The disk cache of built files, shared by threads and processes.
//
// An entry is a directory, <name>-<key>, that holds a lock file, the built file and a manifest. The
// manifest gives the built file's checksum and a hash of each file that the build read. A reader
// trusts nothing that it has not hashed, so it needs no lock; a builder holds the entry's lock,
// which the kernel releases if the builder dies, and publishes by renaming.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "toolchain/hash.h"

namespace ranvier::toolchain {

struct CacheRequest {
  /// For people and for `clear_cache`; any text.
  std::string name;
  /// `Hasher::hex()` of all that decides the result, the files in `Built::dependencies` aside:
  /// source, flags, compiler and architecture.
  std::string key;
  /// Of the built file, such as ".so" or ".cubin".
  std::string extension;
  /// Stands in for `cache_directory()` unless empty.
  std::string directory;
  bool force_rebuild = false;
};

struct Built {
  std::string contents;
  /// Absolute paths. The entry is stale once one of these changes, vanishes or appears.
  std::vector<std::string> dependencies;
};

struct CachedFile {
  std::string path;
  /// The verified bytes. Prefer them to `path`, which another process may clear at any time.
  std::string contents;
  std::string checksum;
  /// A hash of the key and the dependencies. Unlike `checksum`, it outlasts a rebuild by a compiler
  /// whose output varies.
  std::string identity;
  /// Whether this call ran the builder.
  bool was_built = false;
  /// The fingerprint of each dependency, by its path.
  std::map<std::string, std::string> dependencies;
};

/// Makes the file. `scratch` is an empty directory that is removed afterwards.
using Builder = std::function<Built(const std::string& scratch)>;

/// The entry's file, built first if it is absent, stale or damaged. Of several callers with one
/// key, one builds while the rest wait. If the directory cannot be written, the entry goes to a
/// temporary one that lasts as long as the process, with one warning on standard error.
CachedFile get_or_build(const CacheRequest& request, const Builder& build);

/// What `set_cache_directory` gave; else RANVIER_CACHE_DIR or BRAINEVENT_CACHE_DIR; else
/// ranvier/<version> under XDG_CACHE_HOME or ~/.cache.
std::string cache_directory();

/// An empty `path` restores the default.
void set_cache_directory(const std::string& path);

/// Removes the entries of `name`, or all if it is empty, and returns how many there were. Entries
/// being built, and whatever else the directory holds, stay.
int64_t clear_cache(const std::string& name = "");

struct CacheUsage {
  int64_t entries = 0;
  int64_t bytes = 0;
};
CacheUsage cache_usage();

}  // namespace ranvier::toolchain
