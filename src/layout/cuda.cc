// From a step to its launch. All moves are one program, since the word size follows the views of
// each run; each type of sum is another.
#include <algorithm>
#include <bit>
#include <map>

#include "cuda/program.h"
#include "layout/engine.h"
#include "layout/tuning.h"
#include "ranvier/layout/cuda.h"

namespace ranvier::layout::detail {
namespace {

namespace driver = cuda::driver;

constexpr int kBlockBits = std::countr_zero(unsigned{kBlock});
constexpr int kWarpBits = 5;
constexpr int kWordSizes = 5;
constexpr int kHalves = 2 * kWordSizes;
constexpr int kSum = kHalves + 1;

std::string (*substituted_image)(DType) = nullptr;

/// Never destroyed: XLA's threads may still launch while the process exits.
struct Programs {
  std::vector<std::string> symbols;
  std::map<DType, driver::Module*> modules;  // By the type that they add.

  static const Programs& get();
};

/// `move_rows` and `move_tiles` by word size, and then the two others.
std::string symbol_of(int kernel) {
  if (kernel >= kHalves) return kernel == kSum ? "ranvier_sum_rows" : "ranvier_move_halves";
  return (kernel < kWordSizes ? "ranvier_move_rows_" : "ranvier_move_tiles_") +
         std::to_string(1 << kernel % kWordSizes);
}

const Programs& Programs::get() {
  static const Programs& programs = *[] {
    auto* made = new Programs;
    for (int kernel = 0; kernel <= kSum; ++kernel) made->symbols.push_back(symbol_of(kernel));
    const auto add = [made](DType sums) {
      made->modules[sums] = new driver::Module([sums](int architecture) {
        if (substituted_image != nullptr) return substituted_image(sums);
        return toolchain::cached_nvrtc_build(cuda_program(sums), architecture).image;
      });
    };
    add(DType::kNone);
    for (int type = 0; is_real(static_cast<DType>(type)); ++type) add(static_cast<DType>(type));
    return made;
  }();
  return programs;
}

driver::Function function_of(const driver::Scope& scope, DType sums, int kernel) {
  const Programs& programs = Programs::get();
  return programs.modules.at(sums)->function(scope, programs.symbols[kernel]);
}

void load(const Problem& problem, const driver::Scope& scope) {
  const DType sums = summed_type(problem);
  if (sums != DType::kNone) function_of(scope, sums, kSum);
  for (int kernel = 0; kernel < kSum; ++kernel) function_of(scope, DType::kNone, kernel);
}

int bits_to_cover(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

/// Cuts rows of `units` into pieces. Adjacent threads take adjacent units for up to a warp, before
/// any takes a second.
void cut_rows(Launch& launch, int64_t units, int most_lane_bits) {
  const int least = std::min(bits_to_cover(units), kWarpBits);
  launch.lane_bits =
      std::min(std::max(bits_to_cover(units / kUnroll / 2 + 1), least), most_lane_bits);
  launch.pieces = ceil_div(units, int64_t{kUnroll} << launch.lane_bits);
  launch.items = count_of(launch.step, launch.step.rank - 1) * launch.pieces;
}

void shape_sum(Launch& launch) {
  const Step& step = launch.step;
  const auto most_terms = [](const Axis& axis) {
    return axis.map == Map::kEdge ? axis.wide - axis.narrow + 1 : ceil_div(axis.wide, axis.narrow);
  };
  int64_t row_terms = 1;
  for (int a = 0; a < step.rank - 1; ++a) row_terms *= most_terms(step.axes[a]);
  const Axis& cols = step.axes[step.rank - 1];
  const int64_t terms = std::max(row_terms, most_terms(cols));
  launch.deals_last_axis = terms > row_terms ? 1 : 0;
  // A team forms where elements have many terms and are too few to fill the device, or where a
  // row is too short for a warp to read it side by side.
  const int for_device =
      bits_to_cover(ceil_div(kDeviceThreads * kUnroll, count_of(step, step.rank)));
  const int for_warp = kWarpBits - std::min(bits_to_cover(cols.count), kWarpBits);
  const int room = kBlockBits - std::min(bits_to_cover(cols.count), kLeastLaneBits);
  launch.team_bits =
      std::min({std::max(for_device, for_warp), bits_to_cover(ceil_div(terms, kLeastTerms)), room});
  cut_rows(launch, cols.count, kBlockBits - launch.team_bits);
}

bool suits_tiles(const Axis& axis) {
  return axis.map == Map::kLinear && axis.count >= kLeastTileSide;
}

}  // namespace

toolchain::NvrtcProgram cuda_program(DType sums) {
  std::string source =
      "#include \"ranvier/layout/cuda.h\"\n"
      "using namespace ranvier;\n"
      "using namespace ranvier::layout::detail;\n"
      "static_assert(sizeof(Launch) == " +
      std::to_string(sizeof(Launch)) + ");\n";
  const auto add = [&](int kernel, const char* function, const std::string& type) {
    source += "extern \"C\" __global__ void __launch_bounds__(kBlock, 2) " + symbol_of(kernel) +
              "(const Launch launch) { " + function + type + "(launch); }\n";
  };
  if (sums == DType::kNone) {
    constexpr const char* kWords[] = {"<uint8_t>", "<uint16_t>", "<uint32_t>", "<uint64_t>",
                                      "<Wide>"};
    for (int kernel = 0; kernel < kHalves; ++kernel) {
      add(kernel, kernel < kWordSizes ? "move_rows" : "move_tiles", kWords[kernel % kWordSizes]);
    }
    add(kHalves, "move_halves", "");
  } else {
    constexpr const char* kFloats[] = {"<Float16>", "<float>", "<double>", "<BFloat16>"};
    const std::string integer =
        sums == DType::kBool ? "<Flag>" : std::string("<") + name_of(sums) + "_t>";
    add(kSum, "sum_rows", is_floating(sums) ? kFloats[static_cast<int>(sums)] : integer);
  }
  return cuda::detail::program_from("ranvier_layout.cu", std::move(source));
}

void substitute_cuda_images(std::string (*image)(DType)) { substituted_image = image; }

void load_cuda_kernels(const Problem& problem, void* stream) {
  load(problem, driver::Scope(stream));
}

void load_cuda_kernels(const Problem& problem) {
  for (const driver::Device& device : driver::devices()) {
    if (driver::is_in_use(device)) load(problem, driver::Scope(device));
  }
}

void run_on_cuda(Step& step, void* stream) {
  const driver::Scope scope(stream);
  const int crossing = step.sums == DType::kNone && step.bits > 4 ? crossing_axis(step) : -1;
  const Axis cols = step.axes[step.rank - 1];
  const bool turns = crossing >= 0 && suits_tiles(step.axes[crossing]) && suits_tiles(cols);
  if (turns) move_next_to_last(step, crossing);
  Launch launch{step};
  const auto enqueue = [&](int kernel, int thread_bits) {
    const int64_t blocks = ceil_div<int64_t>(launch.items, kBlock >> thread_bits);
    void* parameter = &launch;
    driver::launch(function_of(scope, step.sums, kernel),
                   {{static_cast<uint32_t>(std::min(blocks, kMostBlocks)), 1, 1}, {kBlock, 1, 1}},
                   &parameter, stream, Programs::get().symbols[kernel]);
  };
  if (step.sums != DType::kNone) {
    shape_sum(launch);
    return enqueue(kSum, launch.lane_bits + launch.team_bits);
  }
  int64_t row_strides = 0;  // Their common factors of two.
  for (int a = 0; a < step.rank - 1; ++a) row_strides |= step.axes[a].to;
  if (step.bits == 4) {
    const bool has_pairs = cols.to == 1 && ((row_strides | cols.count | step.to_half) & 1) == 0;
    cut_rows(launch, has_pairs ? cols.count / 2 : cols.count, kBlockBits);
    for (launch.half = has_pairs ? 2 : 0; launch.half < (has_pairs ? 3 : 2); ++launch.half) {
      enqueue(kHalves, launch.lane_bits);
    }
    return;
  }
  const int size = bits_to_cover(step.bits / 8);
  if (turns) {
    const int64_t side = tile_side(step.bits);
    launch.pieces = ceil_div(cols.count, side);
    launch.items = count_of(step, step.rank - 2) * ceil_div(step.axes[step.rank - 2].count, side) *
                   launch.pieces;
    return enqueue(kWordSizes + size, kBlockBits);
  }
  const int64_t words = 128 / step.bits;
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(step.to) % 16 == 0 && row_strides % words == 0;
  launch.skews = !is_aligned && cols.to == 1 && cols.count >= 2 * words ? 1 : 0;
  cut_rows(launch, ceil_div(cols.count + launch.skews * (words - 1), words), kBlockBits);
  enqueue(size, launch.lane_bits);
}

}  // namespace ranvier::layout::detail
