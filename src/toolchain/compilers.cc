#include "toolchain/compilers.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "toolchain/cache.h"
#include "toolchain/cuda_driver.h"
#include "toolchain/files.h"
#include "toolchain/process.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {
namespace {

std::mutex mutex;
ToolchainSettings current_settings;
std::vector<std::pair<std::string, std::string>> known_versions;  // By a program's fingerprint.

bool is_program(const std::string& path) {
  return is_file(path) && access(path.c_str(), X_OK) == 0;
}

/// A path to the program `name`, or "".
std::string locate(const std::string& name) {
  if (contains(name, "/")) return is_program(absolute_path(name)) ? absolute_path(name) : "";
  for (const std::string& directory : split(environment("PATH"), ":")) {
    std::string path = absolute_path(cat({directory, "/", name}));
    if (is_program(path)) return path;
  }
  return "";
}

/// Tries places in turn and remembers them for the error.
class Search {
 public:
  Search(const char* what, const char* kind, const char* remedy)
      : what_(what), kind_(kind), remedy_(remedy) {}

  /// `name` is a path or a name on PATH; empty if `origin` is not set.
  Search& look(std::string_view origin, const std::string& name) {
    if (!command_.empty()) return *this;
    const std::string path = name.empty() ? "" : locate(name);
    if (!path.empty()) command_ = {path};
    const char* outcome = name.empty() ? "not set" : path.empty() ? ": not found" : ": found";
    tried_ += cat({"\n  ", origin, ": ", name, outcome});
    return *this;
  }

  /// For a program that the user named: no other will do in its place.
  Search& insist(std::string_view origin, const std::string& text) {
    if (!command_.empty()) return *this;
    const Strings words = locate(text).empty() ? split(text) : Strings{text};
    look(origin, words.empty() ? "" : words[0]);
    if (words.empty()) return *this;
    if (command_.empty()) fail();
    command_.insert(command_.end(), words.begin() + 1, words.end());
    return *this;
  }

  Tool result() {
    if (is_enabled("TOOLCHAIN_DEBUG"))
      std::fprintf(stderr, "Search for %s:%s\n", what_, tried_.c_str());
    if (command_.empty()) fail();
    struct stat status{};
    stat(command_[0].c_str(), &status);
    const std::string fingerprint =
        detail::concat(join(command_, " "), " ", real_path(command_[0]), " ", status.st_size, " ",
                       status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec);
    const std::string version = version_of(fingerprint);
    return {command_, version, fingerprint + version};
  }

 private:
  std::string version_of(const std::string& fingerprint) {
    const std::scoped_lock lock(mutex);
    for (const auto& [known, version] : known_versions) {
      if (known == fingerprint) return version;
    }
    Strings question = command_;
    question.emplace_back("--version");
    const ProcessResult answer = run_process(question, 60);
    if (!answer.succeeded) {
      tried_ += cat({", but it does not answer to --version. ", answer.output.substr(0, 500)});
      fail();
    }
    return known_versions.emplace_back(fingerprint, answer.output).second;
  }

  [[noreturn]] void fail() const {
    refuse({"Cannot find ", what_, ". Looked at:", tried_, "\n", remedy_}, kind_);
  }

  const char* what_;
  const char* kind_;
  const char* remedy_;
  Strings command_;
  std::string tried_;
};

std::string under(const char* variable, std::string_view path) {
  const std::string root = environment(variable);
  return root.empty() ? "" : cat({root, path});
}

std::string normalize_architecture(const std::string& name) {
  std::string_view text = name;
  for (const std::string_view prefix : {"sm_", "compute_"}) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  }
  const std::string_view suffix = text.ends_with('a') ? "a" : text.ends_with('f') ? "f" : "";
  std::string digits(text.substr(0, text.size() - suffix.size()));
  if (digits.size() > 2 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);
  if (digits.size() < 2 || digits.size() > 3 || digits[0] == '0' ||
      digits.find_first_not_of("0123456789") != std::string::npos) {
    throw InvalidArgument(
        cat({"Invalid compute capability '", name, "'. Write it as \"8.6\" or \"sm_86\"."}));
  }
  return cat({"sm_", digits, suffix});
}

std::string describe(const Tool& tool) {
  const Strings lines = split(tool.version, "\n");
  std::string version = lines.empty() ? "unknown version" : lines[0];
  for (const std::string& line : lines) {
    if (contains(line, "release ")) version = line;
  }
  return cat({join(tool.command, " "), ", ", version});
}

}  // namespace

Tool find_host_compiler(const std::string& chosen) {
  Search search("a C++ compiler", "HostCompilerNotFoundError",
                "Install one (`apt install g++`, or `conda install -c conda-forge cxx-compiler`), "
                "or set CXX to its path.");
  if (!chosen.empty()) search.insist("the toolchain given", chosen);
  search.insist("CXX", environment("CXX"));
#ifdef __aarch64__
  search.look("CONDA_PREFIX", under("CONDA_PREFIX", "/bin/aarch64-conda-linux-gnu-g++"));
#else
  search.look("CONDA_PREFIX", under("CONDA_PREFIX", "/bin/x86_64-conda-linux-gnu-g++"));
#endif
  if (!environment("CONDA_PREFIX").empty()) {
    search.look("CONDA_PREFIX", under("CONDA_PREFIX", "/bin/g++"));
  }
  return search.look("PATH", "g++").look("PATH", "c++").look("PATH", "clang++").result();
}

Tool find_nvcc(const std::string& chosen) {
  const ToolchainSettings settings = toolchain_settings();
  const std::string preference =
      settings.nvcc_preference.empty() ? setting("NVCC_PREFER") : settings.nvcc_preference;
  if (!preference.empty() && !is_one_of(preference, "pip system")) {
    refuse({"RANVIER_NVCC_PREFER is '", preference, "'; set it to 'pip' or 'system'."},
           "KernelToolchainError");
  }
  Search search("nvcc, the CUDA compiler", "NvccNotFoundError",
                "Install it (`pip install 'jax[cuda13]'`, or NVIDIA's CUDA Toolkit), or set "
                "RANVIER_NVCC_PATH to its path.");
  if (!chosen.empty()) search.insist("the toolchain given", chosen);
  search.insist("RANVIER_NVCC_PATH or BRAINEVENT_NVCC_PATH", setting("NVCC_PATH"));
  search.look("CUDA_HOME", under("CUDA_HOME", "/bin/nvcc"));
  search.look("CUDA_PATH", under("CUDA_PATH", "/bin/nvcc"));
  if (preference == "system") search.look("PATH", "nvcc");
  for (const std::string& packages : settings.package_directories) {
    const std::string nvidia = packages + "/nvidia/";
    const Strings folders = list_directory(nvidia);
    for (size_t i = folders.size(); i-- > 0;) {
      if (folders[i].starts_with("cu1")) search.look("pip", cat({nvidia, folders[i], "/bin/nvcc"}));
    }
    search.look("pip", nvidia + "cuda_nvcc/bin/nvcc");
  }
  if (preference != "system") search.look("PATH", "nvcc");
  return search.look("the toolkit's usual place", "/usr/local/cuda/bin/nvcc").result();
}

ToolchainSettings toolchain_settings() {
  const std::scoped_lock lock(mutex);
  return current_settings;
}

void set_toolchain_settings(ToolchainSettings settings) {
  settings.architectures = normalize_architectures(settings.architectures);
  const std::scoped_lock lock(mutex);
  current_settings = std::move(settings);
}

Strings normalize_architectures(const Strings& names) {
  Strings result;
  for (const std::string& name : split(join(names, ","), ",; ")) {
    const std::string normal = normalize_architecture(name);
    if (std::find(result.begin(), result.end(), normal) == result.end()) result.push_back(normal);
  }
  return result;
}

Strings find_architectures(const Strings& chosen) {
  Strings names = normalize_architectures(chosen);
  if (names.empty()) names = toolchain_settings().architectures;
  if (names.empty()) names = normalize_architectures({setting("COMPUTE_CAPABILITIES")});
  if (!names.empty()) return names;
  std::string reason = "No GPU is visible.";
  try {
    for (const auto& device : cuda::driver::devices()) {
      names.push_back(std::to_string(device.architecture));
    }
  } catch (const Error& error) {
    reason = error.what();
  }
  if (!names.empty()) return normalize_architectures(names);
  refuse({"Cannot tell which GPU to build for. ", reason,
          "\nPass compute_capability=\"8.0\", call config.set_compute_capability, or set "
          "RANVIER_COMPUTE_CAPABILITIES."},
         "GpuArchDetectionError");
}

double compile_time_limit() {
  const std::string text = setting("COMPILE_TIMEOUT");
  if (text.empty()) return 600;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds > 0) return seconds;
  refuse({"RANVIER_COMPILE_TIMEOUT is '", text, "'; set it to a number of seconds above 0."},
         "KernelToolchainError");
}

bool is_enabled(const char* name) {
  return is_one_of(setting(name), "1 true True TRUE yes Yes YES on On ON");
}

Strings describe_toolchain() {
  Strings lines;
  const auto report = [&](const char* topic, std::string (*probe)()) {
    try {
      lines.push_back(cat({topic, ": ", probe()}));
    } catch (const Error& error) {
      lines.push_back(cat({topic, ": none. ", error.what()}));
    }
  };
  report("C++ compiler", [] { return describe(find_host_compiler()); });
  report("nvcc", [] { return describe(find_nvcc()); });
  report("GPU architectures", [] { return join(find_architectures(), ", "); });
  for (const std::string& name : split("CXX CONDA_PREFIX CUDA_HOME CUDA_PATH")) {
    const std::string value = environment(name.c_str());
    if (!value.empty()) lines.push_back(cat({name, ": ", value}));
  }
  for (const std::string& name : split("NVCC_PATH NVCC_PREFER COMPUTE_CAPABILITIES COMPILE_TIMEOUT "
                                       "ALLOW_UNSUPPORTED_COMPILER")) {
    if (!setting(name).empty()) lines.push_back(cat({"RANVIER_", name, ": ", setting(name)}));
  }
  const CacheUsage usage = cache_usage();
  lines.push_back(detail::concat("Cache: ", cache_directory(), " (", usage.entries, " entries, ",
                                 usage.bytes, " bytes)"));
  return lines;
}

}  // namespace ranvier::toolchain
