#include "toolchain/loader.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cfenv>
#include <cstring>
#include <mutex>

#include "toolchain/dependencies.h"
#include "toolchain/files.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {
namespace {

/// The dynamic loader maps segments without asking whether the file is that long, and the process
/// then dies on touching them.
void check_complete(const CachedFile& file) {
  const std::string& bytes = file.contents;
  Elf64_Ehdr header{};
  if (bytes.size() < sizeof(header) || !bytes.starts_with(ELFMAG)) {
    refuse_library(file.path, "it is not a shared library");
  }
  std::memcpy(&header, bytes.data(), sizeof(header));
  const auto require = [&](uint64_t offset, uint64_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset)
      refuse_library(file.path, "it is truncated");
  };
  require(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  for (size_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    std::memcpy(&segment, &bytes[header.e_phoff + i * sizeof(segment)], sizeof(segment));
    require(segment.p_offset, segment.p_filesz);
  }
}

/// A library linked with -ffast-math sets the loading thread to flush subnormal numbers to zero,
/// which would change NumPy's results and Python's.
void* open_path(const std::string& path) {
  std::fenv_t arithmetic;
  std::fegetenv(&arithmetic);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  std::fesetenv(&arithmetic);
  return handle;
}

/// dlopen answers a name that it has seen with the library that it loaded then. So each copy is
/// opened under a new spelling of its descriptor's path: `serial` in binary, as "/" and "./".
void* open_copy(const CachedFile& file, size_t serial) {
  const Descriptor copy(memfd_create("ranvier-kernel", MFD_CLOEXEC));
  if (copy.get() < 0 || !copy.write(file.contents)) return nullptr;
  std::string path = "/proc/self/fd/";
  for (size_t bits = serial + 1; bits > 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  return open_path(path + std::to_string(copy.get()));
}

/// Null if the path is already loaded, since that may be an older file of the same name.
void* open_in_place(const std::string& path) {
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) return nullptr;
  return open_path(path);
}

void* open_library(const CachedFile& file, bool in_place, size_t serial) {
  check_complete(file);
  void* handle = in_place ? open_in_place(file.path) : nullptr;
  if (handle == nullptr) handle = open_copy(file, serial);
  if (handle != nullptr) return handle;
  const char* error = dlerror();
  const std::string reason = error != nullptr ? error : std::strerror(errno);
  handle = open_in_place(file.path);
  if (handle != nullptr) return handle;
  if (!contains(reason, "cannot open shared object")) refuse_library(file.path, reason);
  refuse({"Cannot load ", file.path, ": ", reason,
          ". Add -Wl,-rpath,<that library's directory> to extra_ldflags."},
         "KernelLoadError");
}

/// The names of the shared libraries that a loaded one asks for.
Strings needed_by(void* handle) {
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  uintptr_t table = 0;
  std::vector<uintptr_t> offsets;
  for (const auto* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) table = entry->d_un.d_ptr;
    if (entry->d_tag == DT_NEEDED) offsets.push_back(entry->d_un.d_val);
  }
  if (table < map->l_addr) table += map->l_addr;  // Only some C libraries relocate this entry.
  Strings names;
  names.reserve(offsets.size());
  for (const uintptr_t offset : offsets) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF holds the address as an integer.
    names.emplace_back(reinterpret_cast<const char*>(table + offset));
  }
  return names;
}

/// "libv" for any version of libv.so, in any directory.
std::string stem_of(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.substr(0, name.find(".so"));
}

/// The dynamic loader gives a kernel the library of that name which the process already has, even
/// if the kernel was linked with another.
void check_linked_libraries(void* handle, const CachedFile& file) {
  static auto& linked_with = *new std::map<void*, Strings>;  // Fingerprints. Never destroyed.
  for (const std::string& name : needed_by(handle)) {
    Strings prints;
    for (const auto& [path, print] : file.dependencies) {
      const bool is_it = name.starts_with('/') ? path == name : stem_of(path) == stem_of(name);
      if (is_it && is_shared_library(path) && is_file(path)) prints.push_back(print);
    }
    void* loaded = prints.empty() ? nullptr : dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (loaded == nullptr) continue;
    const Strings& first = linked_with.try_emplace(loaded, prints).first->second;
    if (std::find_first_of(first.begin(), first.end(), prints.begin(), prints.end()) ==
        first.end()) {
      refuse({"Cannot load ", file.path, ": it is linked with another version of ", name,
              " than the one that this process has loaded. ",
              "Start a new process, give the new version another name, or link it statically."},
             "KernelLoadError");
    }
  }
}

}  // namespace

void* load_library(const CachedFile& file, bool in_place) {
  static std::mutex mutex;
  static auto& handles = *new std::map<std::string, void*>;  // By checksum. Never destroyed.
  static size_t serial = 0;
  const std::scoped_lock lock(mutex);
  void*& handle = handles[file.checksum];
  if (handle == nullptr) handle = open_library(file, in_place, serial++);
  check_linked_libraries(handle, file);
  return handle;
}

void refuse_library(const std::string& path, std::string_view reason) {
  refuse({"Cannot load ", path, ": ", reason, ". Build it again."}, "KernelLoadError");
}

}  // namespace ranvier::toolchain
