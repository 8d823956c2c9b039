#include "toolchain/nvrtc.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <type_traits>

#include "ranvier/error.h"
#include "toolchain/cache.h"
#include "toolchain/cuda_driver.h"
#include "toolchain/files.h"

namespace ranvier::toolchain {
namespace {

using detail::concat;

/// Entry points as in nvrtc.h. Each returns an nvrtcResult.
struct Library {
  NvrtcInfo info;
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*add_name)(void* program, const char* expression);
  int (*lowered_name)(void* program, const char* expression, const char** symbol);
  int (*compile)(void* program, int option_count, const char* const* options);
  struct Getter {
    int (*size)(void* program, size_t* bytes);
    int (*get)(void* program, char* bytes);

    std::string operator()(void* program) const {
      size_t bytes = 0;
      if (size(program, &bytes) != 0) return "";
      std::string text(bytes, '\0');
      return bytes > 0 && get(program, text.data()) == 0 ? text : "";
    }
  } log, cubin, ptx;
};

std::mutex candidates_mutex;
std::vector<std::string> given_candidates;

std::vector<std::string> candidates() {
  if (const std::string chosen = environment("RANVIER_NVRTC"); !chosen.empty()) return {chosen};
  const std::scoped_lock lock(candidates_mutex);
  std::vector<std::string> paths = given_candidates;
  for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    paths.emplace_back(file);
    for (const std::string& root :
         {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
      if (!root.empty()) paths.push_back(concat(root, "/lib64/", file));
    }
  }
  return paths;
}

/// A driver runs code from any NVRTC of its own major version or an earlier one.
int newest_usable_major() {
  try {
    return cuda::driver::version() / 1000;
  } catch (const Error&) {
    return 1000;
  }
}

/// Throws std::runtime_error with the reason why this file will not do.
Library open_library(const std::string& path, int newest_major) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  const auto bind = [&](auto& entry, const char* symbol) {
    entry = reinterpret_cast<std::remove_reference_t<decltype(entry)>>(dlsym(handle, symbol));
    if (entry == nullptr) throw std::runtime_error(concat(path, ": it lacks ", symbol));
  };
  int (*version)(int*, int*) = nullptr;
  bind(version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  version(&major, &minor);
  if (major < 12 || major > newest_major) {
    throw std::runtime_error(concat(path, ": version ", major, ".", minor, " is ",
                                    major < 12 ? "too old" : "newer than the driver"));
  }
  Library library{};
  bind(library.error_string, "nvrtcGetErrorString");
  bind(library.create, "nvrtcCreateProgram");
  bind(library.destroy, "nvrtcDestroyProgram");
  bind(library.add_name, "nvrtcAddNameExpression");
  bind(library.lowered_name, "nvrtcGetLoweredName");
  bind(library.compile, "nvrtcCompileProgram");
  bind(library.log.size, "nvrtcGetProgramLogSize");
  bind(library.log.get, "nvrtcGetProgramLog");
  bind(library.cubin.size, "nvrtcGetCUBINSize");
  bind(library.cubin.get, "nvrtcGetCUBIN");
  bind(library.ptx.size, "nvrtcGetPTXSize");
  bind(library.ptx.get, "nvrtcGetPTX");
  int (*list)(int*) = nullptr;
  int count = 0;
  bind(list, "nvrtcGetNumSupportedArchs");
  list(&count);
  const link_map* loaded = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  library.info = {real_path(loaded->l_name), 1000 * major + 10 * minor, std::vector<int>(count)};
  bind(list, "nvrtcGetSupportedArchs");
  list(library.info.architectures.data());
  // NVRTC opens this by its bare name, which the loader does not find inside a pip wheel.
  const std::string builtins =
      concat(parent_of(library.info.path), "/libnvrtc-builtins.so.", major, ".", minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library;
}

Library find_library() {
  const int newest_major = newest_usable_major();
  std::string tried;
  for (const std::string& path : candidates()) {
    try {
      return open_library(path, newest_major);
    } catch (const std::runtime_error& reason) {
      tried += concat("\n  ", reason.what());
    }
  }
  throw Error("CUDANotInstalledError",
              concat("No usable NVRTC was found. Install jax[cuda12] or jax[cuda13], or set "
                     "RANVIER_NVRTC to the path of libnvrtc.so. Tried:",
                     tried));
}

const Library& library() {
  static const Library loaded = find_library();
  return loaded;
}

}  // namespace

void set_nvrtc_candidates(std::vector<std::string> paths) {
  const std::scoped_lock lock(candidates_mutex);
  given_candidates = std::move(paths);
}

const NvrtcInfo& nvrtc() { return library().info; }

std::string nvrtc_target(int architecture) {
  const NvrtcInfo& info = nvrtc();
  const auto above = std::ranges::upper_bound(info.architectures, architecture);
  if (above == info.architectures.begin()) {
    throw Error("UnsupportedArchError",
                concat("NVRTC ", info.version / 1000, " (", info.path, ") cannot compile for sm_",
                       architecture, ". Install an older CUDA, such as that of jax[cuda12]."));
  }
  return concat(above[-1] == architecture ? "sm_" : "compute_", above[-1]);
}

NvrtcOutput compile_with_nvrtc(const NvrtcProgram& program, int architecture) {
  const Library& lib = library();
  const std::string target = nvrtc_target(architecture);
  const std::string target_option = "--gpu-architecture=" + target;
  std::vector<const char*> options{target_option.c_str()};
  for (const std::string& option : program.options) options.push_back(option.c_str());
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : program.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }

  NvrtcOutput output;
  const auto check = [&](int result) {
    if (result == 0) return;
    std::string command = "nvrtc " + program.name;
    for (const char* option : options) command += concat(" ", option);
    const std::string summary =
        concat("NVRTC could not compile ", program.name, " (", lib.error_string(result), ").");
    throw Error("CompilationError", summary,
                {{"compiler_output", output.log}, {"command", command}});
  };
  void* handle = nullptr;
  check(lib.create(&handle, program.source.c_str(), program.name.c_str(),
                   static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<void*, int (*)(void**)> owner(&handle, lib.destroy);
  for (const std::string& name : program.name_expressions)
    check(lib.add_name(handle, name.c_str()));
  const int result = lib.compile(handle, static_cast<int>(options.size()), options.data());
  output.log = lib.log(handle);
  if (!output.log.empty()) output.log.pop_back();  // The terminating null.
  check(result);
  output.image = target.starts_with("sm_") ? lib.cubin(handle) : lib.ptx(handle);
  if (output.image.empty()) {
    throw Error("CompilationError", concat("NVRTC made no code from ", program.name,
                                           ". Remove options that ask for another output."));
  }
  for (const std::string& name : program.name_expressions) {
    const char* symbol = nullptr;
    check(lib.lowered_name(handle, name.c_str(), &symbol));
    output.symbols.emplace_back(symbol);
  }
  return output;
}

NvrtcOutput cached_nvrtc_build(const NvrtcProgram& program, int architecture,
                               const std::vector<std::string>& dependencies) {
  Hasher key;
  key.add(concat(nvrtc().path, " ", nvrtc().version, " ", architecture));
  key.add(program.name).add(program.source);
  key.add_all(program.options).add_all(program.name_expressions);
  for (const auto& [name, text] : program.headers) key.add(name).add(text);

  // The file is the image, then a null byte before each symbol.
  NvrtcOutput output;
  const auto build = [&](const std::string& /*scratch*/) {
    NvrtcOutput fresh = compile_with_nvrtc(program, architecture);
    output.log = fresh.log;
    for (const std::string& symbol : fresh.symbols) fresh.image.append(1, '\0').append(symbol);
    return Built{std::move(fresh.image), dependencies};
  };
  const std::string name = program.name.substr(0, program.name.rfind('.'));
  output.image = get_or_build({name, key.hex(), ".cubin"}, build).contents;
  output.symbols.resize(program.name_expressions.size());
  for (auto symbol = output.symbols.rbegin(); symbol != output.symbols.rend(); ++symbol) {
    const size_t separator = output.image.rfind('\0');
    *symbol = output.image.substr(separator + 1);
    output.image.resize(separator);
  }
  return output;
}

}  // namespace ranvier::toolchain
