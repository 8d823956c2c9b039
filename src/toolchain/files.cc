#include "toolchain/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ranvier/error.h"

namespace ranvier::toolchain {
namespace {

mode_t type_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

}  // namespace

void throw_file_error(std::string_view action, const std::string& path) {
  const char* reason = std::strerror(errno);
  throw Error("KernelError", detail::concat("Cannot ", action, " ", path, ": ", reason, "."));
}

std::optional<std::string> read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) {
    errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    return std::nullopt;
  }
  std::string contents(static_cast<size_t>(status.st_size), '\0');
  size_t filled = 0;
  while (filled < contents.size()) {
    const ssize_t count = read(file.get(), &contents[filled], contents.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) filled += static_cast<size_t>(count);
  }
  contents.resize(filled);
  return contents;
}

void write_file(const std::string& path, std::string_view contents) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.get() < 0 || !file.write(contents)) throw_file_error("write", path);
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return names;
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(directory);
  std::sort(names.begin(), names.end());
  return names;
}

bool make_directories(const std::string& path) {
  if (is_directory(path)) return true;
  const std::string parent = parent_of(path);
  if (parent != path && !make_directories(parent)) return false;
  if (mkdir(path.c_str(), 0777) == 0) return true;
  const int reason = errno == EEXIST ? ENOTDIR : errno;
  if (is_directory(path)) return true;
  errno = reason;
  return false;
}

void remove_tree(const std::string& path) noexcept {
  const auto remove_one = [](const char* name, const struct stat*, int, FTW*) {
    std::remove(name);
    return 0;
  };
  nftw(path.c_str(), remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

std::string absolute_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  const std::string home = environment("HOME");
  if (!home.empty() && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  return real_path(".") + "/" + path;
}

std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : path;
}

std::string parent_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return path.substr(0, std::max<size_t>(slash, 1));
}

bool is_directory(const std::string& path) { return type_of(path) == S_IFDIR; }
bool is_file(const std::string& path) { return type_of(path) == S_IFREG; }

std::string temporary_root() {
  const std::string root = environment("TMPDIR");
  return is_directory(root) ? absolute_path(root) : "/tmp";
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string setting(std::string_view name) {
  const std::string own = environment(std::string("RANVIER_").append(name).c_str());
  return own.empty() ? environment(std::string("BRAINEVENT_").append(name).c_str()) : own;
}

ScratchDirectory::ScratchDirectory(const std::string& prefix)
    : path_(prefix + "XXXXXX"), owner_(getpid()) {
  if (mkdtemp(path_.data()) == nullptr) throw_file_error("make a directory in", parent_of(prefix));
}

ScratchDirectory::~ScratchDirectory() {
  if (getpid() == owner_) remove_tree(path_);
}

void Descriptor::reset(int number) {
  const int reason = errno;
  if (number_ >= 0) close(number_);
  number_ = number;
  errno = reason;
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(number_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

}  // namespace ranvier::toolchain
