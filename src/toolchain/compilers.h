// Finds the compilers and the GPU architectures to build for.
#pragma once

#include <string>
#include <vector>

namespace ranvier::toolchain {

struct Tool {
  /// The program's path, then any arguments that came with it, as in CXX="ccache g++".
  std::vector<std::string> command;
  /// What it answers to --version.
  std::string version;
  /// Changes when the program does.
  std::string identity;
};

/// Each takes `chosen` unless it is empty. A failure lists every place that was tried.
Tool find_host_compiler(const std::string& chosen = "");
Tool find_nvcc(const std::string& chosen = "");

struct ToolchainSettings {
  /// Where Python's packages are, among them perhaps NVIDIA's wheels.
  std::vector<std::string> package_directories;
  /// "pip", "system", or "" to leave it to the environment.
  std::string nvcc_preference;
  std::vector<std::string> architectures;
};

/// For the whole process.
ToolchainSettings toolchain_settings();
void set_toolchain_settings(ToolchainSettings settings);

/// Turns lists of "8.6", "sm_86", "compute_86" or "90a" into "sm_86" and "sm_90a", without repeats.
std::vector<std::string> normalize_architectures(const std::vector<std::string>& names);

/// `chosen`, the settings', the environment's or the visible GPUs': the first that names any.
std::vector<std::string> find_architectures(const std::vector<std::string>& chosen = {});

/// Seconds that one run of a compiler may take.
double compile_time_limit();

/// Whether the setting of that name is on.
bool is_enabled(const char* name);

/// Lines of "topic: state" on the compilers, GPUs, environment and cache. Throws nothing for what
/// is missing.
std::vector<std::string> describe_toolchain();

}  // namespace ranvier::toolchain
