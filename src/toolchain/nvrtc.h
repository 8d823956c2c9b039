// NVRTC 12 or 13, loaded at run time. It needs no GPU and no driver.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace ranvier::toolchain {

/// Libraries to try, in order, before the system's; RANVIER_NVRTC overrides all. No effect once
/// NVRTC is loaded.
void set_nvrtc_candidates(std::vector<std::string> paths);

struct NvrtcInfo {
  std::string path;
  int version = 0;                 ///< 1000 major + 10 minor.
  std::vector<int> architectures;  ///< Ascending; 90 is sm_90.
};

/// Loads NVRTC if need be, passing over any whose major version is beyond the driver's. Throws
/// Error("CUDANotInstalledError"), with every place that was tried.
const NvrtcInfo& nvrtc();

/// "sm_90" for 90; or, if NVRTC does not know the architecture, "compute_N" for the newest N that
/// it can run. Throws Error("UnsupportedArchError") if there is none.
std::string nvrtc_target(int architecture);

struct NvrtcProgram {
  std::string name;  ///< The source's file name, for messages and for the cache.
  std::string source;
  /// Name and text of each file that `#include` finds in memory.
  std::vector<std::pair<std::string, std::string>> headers;
  /// Without the architecture.
  std::vector<std::string> options;
  /// Kernels, such as "scale<float>", whose symbol names are wanted.
  std::vector<std::string> name_expressions;
};

struct NvrtcOutput {
  /// A cubin; or PTX, for the driver to finish, if the GPU is newer than this NVRTC.
  std::string image;
  /// The symbol of each name expression.
  std::vector<std::string> symbols;
  /// Warnings. Empty from the cache.
  std::string log;
};

/// Throws Error("CompilationError") with the compiler's output, or Error("UnsupportedArchError").
NvrtcOutput compile_with_nvrtc(const NvrtcProgram& program, int architecture);

/// The same through the disk cache, keyed by all of `program`, the compiler and the architecture.
/// NVRTC does not say which files it read from disk, so name them in `dependencies`.
NvrtcOutput cached_nvrtc_build(const NvrtcProgram& program, int architecture,
                               const std::vector<std::string>& dependencies = {});

}  // namespace ranvier::toolchain
