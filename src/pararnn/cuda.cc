// Launches of the recurrences.
#include <algorithm>
#include <bit>

#include "cuda/program.h"
#include "pararnn/recurrence.h"
#include "pararnn/tuning.h"
#include "ranvier/error.h"
#include "ranvier/pararnn/cuda_cells.h"
#include "ranvier/pararnn/cuda_scan.h"

namespace ranvier::rnn::detail {
namespace {

namespace driver = cuda::driver;
using ranvier::detail::concat;

/// As wide as leaves enough blocks.
Window window_for(int64_t batch, int64_t channels) {
  Window window{static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(channels, kWarp)))};
  while (window.lanes > kLeastLanes && batch * window.tiles(channels) < kEnoughBlocks) {
    window.lanes /= 2;
  }
  return window;
}

/// The summary's arrays are left null.
ScanLaunch launch_of(const Scan& scan) {
  const bool is_narrow = scan.size <= kMostNarrow;
  const Window window = is_narrow ? window_for(scan.batch, scan.blocks) : Window{1};
  int64_t chunk = kChunk * (is_narrow ? window.steps() : 1);
  // Chunks read the maps twice, and composing them takes `size` times the work of applying them.
  if (scan.batch * window.tiles(scan.blocks) >= kEnoughBlocks / 2 || scan.size > kMostComposed ||
      scan.steps <= 2 * chunk) {
    chunk = scan.steps;
  }
  return {scan, window, chunk, {scan.batch, ceil_div(scan.steps, chunk), scan.blocks, scan.size}};
}

int64_t vector_elements(const Scan& scan) {
  return scan.batch * scan.steps * scan.blocks * scan.size;
}

template <class Launch>
void start(Launch launch, driver::Module& module, driver::Stream stream) {
  const driver::Scope scope(stream);
  void* parameter = &launch;
  const auto blocks = static_cast<uint32_t>(std::min(launch.tasks(), kMostBlocks));
  driver::launch(module.function(scope, kEntry), {{blocks, 1, 1}, {kBlock, 1, 1}}, &parameter,
                 stream, kEntry);
}

std::string entry_point(const char* header, const char* type, size_t bytes,
                        const std::string& call) {
  return concat("#include \"ranvier/pararnn/", header,
                "\"\nusing namespace ranvier::rnn::detail;\n", "static_assert(sizeof(", type,
                ") == ", bytes, ");\n",
                "extern \"C\" __global__ void __launch_bounds__(kBlock, 1) ", kEntry, "(const ",
                type, " launch) {\n  ", call, ";\n}\n");
}

}  // namespace

int64_t scratch_elements(const Scan& scan) {
  const Scan summary = launch_of(scan).summary;
  if (summary.steps == 1) return 0;
  return vector_elements(summary) * (scan.size + 2) + scratch_elements(summary);
}

std::string source_of(const Scan& scan, bool is_double) {
  const std::string type = is_double ? "double" : "float";
  return entry_point("cuda_scan.h", "ScanLaunch", sizeof(ScanLaunch),
                     scan.size <= kMostNarrow
                         ? concat("scan_narrow<", type, ", ", scan.size, ">(launch)")
                         : concat("scan_wide<", type, ">(launch)"));
}

std::string source_of(const Pass& pass, bool is_double) {
  return entry_point(
      "cuda_cells.h", "PassLaunch", sizeof(PassLaunch),
      concat("run_pass<", is_double ? "double, " : "float, ", pass.is_lstm ? "LstmStep" : "GruStep",
             ">(launch, ", pass.gates, ", ", pass.is_backward, ")"));
}

std::string image_of(const std::string& source, int architecture) {
  const auto program = cuda::detail::program_from("ranvier_recurrence.cu", source);
  return toolchain::cached_nvrtc_build(program, architecture).image;
}

driver::Module& module_of(const std::string& source) {
  static std::mutex mutex;
  // Never destroyed: XLA's threads may still launch while the process exits.
  static auto& modules = *new std::map<std::string, driver::Module>;
  const std::scoped_lock lock(mutex);
  const auto build = [source](int architecture) { return image_of(source, architecture); };
  return modules.try_emplace(source, build).first->second;
}

void enqueue(const Scan& scan, bool is_double, void* scratch, driver::Module& module,
             driver::Stream stream) {
  ScanLaunch launch = launch_of(scan);
  if (Scan& summary = launch.summary; summary.steps > 1) {
    const int64_t bytes = vector_elements(summary) * (is_double ? 8 : 4);
    auto* memory = static_cast<std::byte*>(scratch);
    summary.results = memory;
    summary.offsets = memory + bytes;
    summary.matrices = memory + 2 * bytes;
    launch.summarises = true;
    start(launch, module, stream);
    enqueue(summary, is_double, memory + (scan.size + 2) * bytes, module, stream);
    launch.summarises = false;
  }
  start(launch, module, stream);
}

void enqueue(const Pass& pass, driver::Module& module, driver::Stream stream) {
  start(PassLaunch{pass, window_for(pass.batch, pass.channels())}, module, stream);
}

}  // namespace ranvier::rnn::detail
