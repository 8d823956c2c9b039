#include "toolchain/cache.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "ranvier/error.h"
#include "toolchain/files.h"

namespace ranvier::toolchain {
namespace {

// Every file of an entry begins with kPrefix. The lock file is made first and marks it as ours.
constexpr std::string_view kPrefix = "ranvier-";
constexpr const char* kLockFile = "/ranvier-lock";
constexpr const char* kManifestFile = "/ranvier-manifest";

// Some of CUDA's libraries are so large that hashing them would take longer than a build.
constexpr int64_t kMostHashedBytes = 64 << 20;

std::mutex directory_mutex;
std::string chosen_directory;

/// `name` as part of a file name. Names that had to change stay distinct through their hash.
std::string label_of(const std::string& name) {
  std::string label = name.substr(0, 64);
  for (char& c : label) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-') c = '_';
  }
  return label == name ? label : label + "_" + hash_of(name).substr(0, 8);
}

/// The exclusive lock of an entry, which is made if need be.
class EntryLock {
 public:
  enum class Wait : uint8_t { kNo, kYes };

  EntryLock(const std::string& entry, Wait wait) {
    const std::string path = entry + kLockFile;
    // `clear_cache` unlinks the lock file, so a lock counts only while its file has that name.
    for (int attempt = 0; attempt < 1000 && !held_; ++attempt) {
      if (make_directories(entry)) {
        file_.reset(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
      } else {
        file_.reset();
      }
      if (file_.get() < 0 && errno != ENOENT) return;
      if (file_.get() < 0) continue;
      if (flock(file_.get(), wait == Wait::kYes ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
        if (errno == EINTR) continue;
        return;
      }
      struct stat locked{};
      struct stat named{};
      held_ = fstat(file_.get(), &locked) == 0 && stat(path.c_str(), &named) == 0 &&
              locked.st_ino == named.st_ino;
    }
  }

  // Closing would not do: a child forked meanwhile shares the lock.
  ~EntryLock() {
    if (held_) flock(file_.get(), LOCK_UN);
  }

  bool held() const { return held_; }

 private:
  Descriptor file_;
  bool held_ = false;
};

/// When a file's contents or attributes last changed, in nanoseconds. Nobody can set this back.
int64_t change_time(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return 0;
  return status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
}

/// A hash of the file's contents; or for a very large one, of where and when it was written.
std::string fingerprint(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && status.st_size > kMostHashedBytes) {
    return hash_of(detail::concat(status.st_ino, " ", status.st_size, " ", change_time(path)));
  }
  const auto contents = read_file(path);
  return contents ? hash_of(*contents) : std::string(kHashDigits, '-');
}

// A manifest is the hash of its remainder, the file's checksum, and then for each dependency its
// fingerprint, its path and a null byte.
std::string make_manifest(const std::string& checksum, const Built& built, int64_t started) {
  std::string body = checksum;
  for (const std::string& path : built.dependencies) {
    const std::string print = fingerprint(path);
    // Of a file edited during the build, nobody knows which version the compiler saw.
    body += change_time(path) > started ? std::string(kHashDigits, '?') : print;
    body.append(path).push_back('\0');
  }
  return hash_of(body) + body;
}

/// Each dependency's fingerprint, by its path.
std::map<std::string, std::string> dependencies_in(const std::string& manifest) {
  std::map<std::string, std::string> prints;
  for (size_t at = 2 * kHashDigits; at + kHashDigits < manifest.size();) {
    const std::string path = &manifest[at + kHashDigits];
    prints[path] = manifest.substr(at, kHashDigits);
    at += kHashDigits + path.size() + 1;
  }
  return prints;
}

std::string identity_of(const CacheRequest& request, std::string_view manifest) {
  return Hasher().add(request.key).add(manifest.substr(2 * kHashDigits)).hex();
}

std::string file_of(const std::string& entry, const std::string& checksum,
                    const CacheRequest& request) {
  return detail::concat(entry, "/", kPrefix, checksum, request.extension);
}

std::optional<CachedFile> look_up(const std::string& entry, const CacheRequest& request) {
  if (request.force_rebuild) return std::nullopt;
  const auto manifest = read_file(entry + kManifestFile);
  if (!manifest || manifest->size() < 2 * kHashDigits) return std::nullopt;
  const std::string_view rest = std::string_view(*manifest).substr(kHashDigits);
  if (!manifest->starts_with(hash_of(rest))) return std::nullopt;
  const std::string checksum(rest.substr(0, kHashDigits));
  auto dependencies = dependencies_in(*manifest);
  for (const auto& [path, print] : dependencies) {
    if (fingerprint(path) != print) return std::nullopt;
  }
  const std::string path = file_of(entry, checksum, request);
  auto contents = read_file(path);
  if (!contents || hash_of(*contents) != checksum) return std::nullopt;
  return CachedFile{path,  std::move(*contents),   checksum, identity_of(request, *manifest),
                    false, std::move(dependencies)};
}

/// Removes all that is ours in a locked entry but the lock: old builds, and what killed ones left.
void empty_entry(const std::string& entry) {
  for (const std::string& name : list_directory(entry)) {
    const std::string path = "/" + name;
    if (name.starts_with(kPrefix) && path != kLockFile) remove_tree(entry + path);
  }
}

CachedFile build_locked(const std::string& entry, const CacheRequest& request,
                        const Builder& build) {
  if (auto found = look_up(entry, request)) return std::move(*found);
  empty_entry(entry);
  // A killed builder's compiler may still be writing, so each attempt has its own directory.
  const ScratchDirectory scratch(detail::concat(entry, "/", kPrefix, "build-"));
  const int64_t started = change_time(scratch.path());
  Built built = build(scratch.path());
  const std::string checksum = hash_of(built.contents);
  const auto publish = [&](const std::string& path, std::string_view contents) {
    const std::string draft = scratch.path() + "/ranvier-draft";
    write_file(draft, contents);
    if (std::rename(draft.c_str(), path.c_str()) != 0) throw_file_error("write", path);
  };
  const std::string path = file_of(entry, checksum, request);
  publish(path, built.contents);
  const std::string manifest = make_manifest(checksum, built, started);
  publish(entry + kManifestFile, manifest);
  return {path, std::move(built.contents), checksum, identity_of(request, manifest),
          true, dependencies_in(manifest)};
}

const std::string& fallback_directory(const std::string& wanted, const char* reason) {
  static const ScratchDirectory directory(temporary_root() + "/ranvier-");
  [[maybe_unused]] static const int warned = std::fprintf(
      stderr,
      "Ranvier cannot write to its cache %s (%s), so this process's builds will not be kept. "
      "Set RANVIER_CACHE_DIR to a writable directory.\n",
      wanted.c_str(), reason);
  return directory.path();
}

/// The paths of our entries in the cache directory: those of `name`, or all if it is empty.
std::vector<std::string> list_entries(const std::string& name) {
  const std::string root = cache_directory() + "/";
  std::vector<std::string> entries;
  for (const std::string& entry : list_directory(root)) {
    if (entry.size() <= kHashDigits || !is_file(root + entry + kLockFile)) continue;
    if (name.empty() || entry.substr(0, entry.size() - kHashDigits - 1) == label_of(name)) {
      entries.push_back(root + entry);
    }
  }
  return entries;
}

}  // namespace

CachedFile get_or_build(const CacheRequest& request, const Builder& build) {
  const std::string root =
      request.directory.empty() ? cache_directory() : absolute_path(request.directory);
  const std::string leaf = detail::concat("/", label_of(request.name), "-", hash_of(request.key));
  if (auto found = look_up(root + leaf, request)) return std::move(*found);
  const EntryLock lock(root + leaf, EntryLock::Wait::kYes);
  if (lock.held() && access((root + leaf).c_str(), W_OK) == 0) {
    return build_locked(root + leaf, request, build);
  }
  const std::string entry = fallback_directory(root, std::strerror(errno)) + leaf;
  const EntryLock fallback_lock(entry, EntryLock::Wait::kYes);
  if (!fallback_lock.held()) throw_file_error("lock", entry);
  return build_locked(entry, request, build);
}

std::string cache_directory() {
  {
    const std::scoped_lock lock(directory_mutex);
    if (!chosen_directory.empty()) return chosen_directory;
  }
  if (const std::string path = setting("CACHE_DIR"); !path.empty()) return absolute_path(path);
  const std::string xdg = environment("XDG_CACHE_HOME");
  if (xdg.starts_with('/')) return xdg + "/ranvier/" RANVIER_VERSION;
  std::string home = environment("HOME");
  if (home.empty()) {
    const passwd* user = getpwuid(getuid());
    home = user != nullptr ? user->pw_dir : "/nonexistent";
  }
  return home + "/.cache/ranvier/" RANVIER_VERSION;
}

void set_cache_directory(const std::string& path) {
  const std::scoped_lock lock(directory_mutex);
  chosen_directory = path.empty() ? path : absolute_path(path);
}

int64_t clear_cache(const std::string& name) {
  int64_t removed = 0;
  for (const std::string& entry : list_entries(name)) {
    const EntryLock lock(entry, EntryLock::Wait::kNo);
    if (!lock.held()) continue;
    if (is_file(entry + kManifestFile)) ++removed;
    empty_entry(entry);
    unlink((entry + kLockFile).c_str());
    rmdir(entry.c_str());
  }
  return removed;
}

CacheUsage cache_usage() {
  CacheUsage usage;
  for (const std::string& entry : list_entries("")) {
    if (is_file(entry + kManifestFile)) ++usage.entries;
    const std::string folder = entry + "/";
    for (const std::string& name : list_directory(entry)) {
      struct stat status{};
      if (stat((folder + name).c_str(), &status) == 0) usage.bytes += status.st_size;
    }
  }
  return usage;
}

}  // namespace ranvier::toolchain
