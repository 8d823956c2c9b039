// From a fitted plan to source text, made of fixed words and of numbers from the plan.
//
// Array k is `dk` in device memory and `ck` on the chip; value k is `vk`.
#include <array>
#include <bit>
#include <set>

#include "cuda/program.h"
#include "fuse/cuda_plan.h"
#include "fuse/emit.h"
#include "jit/text.h"
#include "ranvier/fuse/cuda_launch.h"

namespace ranvier::fuse {
namespace {

namespace gpu = cuda::detail;
using jit::cat;
using Kind = Phase::Kind;

std::string text(int64_t number) { return std::to_string(number); }
std::string name_of(int id) { return cat({"v", text(id)}); }

std::string listed(std::initializer_list<int64_t> numbers) {
  jit::Strings parts;
  for (const int64_t number : numbers) parts.push_back(text(number));
  return jit::join(parts, ", ");
}

const char* index_type(int64_t size) { return size <= INT32_MAX ? "int32_t" : "int64_t"; }

/// Names the memory of values, as it is before the steps or during them.
class Memory {
 public:
  Memory(const CudaPlan& gpu, bool is_on_chip) : gpu_(gpu), is_on_chip_(is_on_chip) {}

  Home home(int array) const { return is_on_chip_ ? gpu_.arrays[array].home : Home::kDevice; }

  /// The elements of one half.
  int64_t extent(int array) const {
    const int64_t size = gpu_.arrays[array].size;
    if (home(array) == Home::kOwnThread) return gpu_.trips(size);
    return home(array) == Home::kOwnBlock ? gpu_.trips(size) * gpu_.threads : size;
  }

  std::string pointer(Place place) const {
    const CudaArray& array = gpu_.arrays[place.array];
    const Home where = home(place.array);
    const bool is_private = where == Home::kOwnThread || where == Home::kEveryThread;
    const int64_t size = extent(place.array);
    const std::string base = cat({where == Home::kDevice ? "d" : "c", text(place.array)});
    std::string rest;
    if (array.is_sliced) rest = " + step.index * " + text(size);
    if (array.is_doubled && !is_private) {
      rest = cat({" + step.half(", text(place.half), ") * ", text(size)});
    }
    const int64_t offset = place.offset + (is_private ? place.half * size : 0);
    if (offset != 0) rest += " + " + text(offset);
    return rest.empty() ? base : cat({"(", base, rest, ")"});
  }
  std::string pointer(int id) const { return pointer(place_of(gpu_, id)); }

  /// An array that only owners hold is never asked for another element than `i`.
  std::string element(Place place, std::string index) const {
    const Home where = home(place.array);
    if (where == Home::kOwnThread) index = "trip";
    if (where == Home::kOwnBlock) index = "trip * G::kThreads + gpu::position().thread";
    return cat({pointer(place), "[", where == Home::kEveryThread ? "0" : index, "]"});
  }

  std::string load(int id, const std::string& index) const {
    const Place place = place_of(gpu_, id);
    const int weight = gpu_.arrays[place.array].weight;
    if (weight < 0) return element(place, index);
    return cat({"weigh(", element(place, index), ", ", load(weight, "0"), ")"});
  }

 private:
  const CudaPlan& gpu_;
  bool is_on_chip_;
};

/// The statements of a stage that is no product, for its element `i`.
class Statements {
 public:
  std::string loads;
  std::string stores;

  Statements(const CudaPlan& gpu, const Memory& memory, const Phase& phase)
      : gpu_(gpu), values_(gpu.plan.values), memory_(memory), phase_(phase) {
    const Stage& stage = gpu.stage_of(phase);
    for (const int id : stage.values) {
      const Value& value = values_[id];
      for (size_t k = 0; k < value.operands.size(); ++k) {
        if (value.reads_locally(k)) define(value.operands[k]);
      }
      if (value.is_pointwise()) define(id);
      if (value.op == Op::kUpdate) update(id);
      if (value.is_pointwise() && value.slot >= 0) store(id, "i", "", name_of(id));
    }
    // Most sums are zero already, and a store to device memory costs as much as a load.
    for (const int id : stage.clears) {
      const std::string is_set = "is_set" + text(id);
      loads +=
          cat({"const bool ", is_set, " = ", memory.element(place_of(gpu, id), "i"), " != 0;\n"});
      store(id, "i", is_set, "0");
    }
  }

 private:
  static std::string place_in(const Layout& layout, int64_t size) {
    std::string sum = text(layout.offset);
    int64_t inner = layout.size();
    for (const Axis& axis : layout.axes) {
      const std::string wrap = inner == layout.size() ? "" : " % " + text(axis.extent);
      inner /= axis.extent;
      if (axis.stride == 0) continue;
      sum += cat({" + ", index_type(size), "(i / ", text(inner), wrap, ") * ", text(axis.stride)});
    }
    return sum;
  }

  /// The nearest shift with which a layout stays inside `size` elements.
  std::string clamped(int shift, const Layout& layout, int64_t size) const {
    return cat({"op::clamp<", index_type(size), ">(", memory_.load(shift, "0"), ", ",
                listed({-layout.lowest(), size - 1 - layout.highest()}), ")"});
  }

  std::string expression(int id) const {
    const Value& value = values_[id];
    const std::vector<int>& operands = value.operands;
    if (!value.is_inlined && value.stage != phase_.stage) return memory_.load(id, "i");
    if (value.op == Op::kIota) return place_in(value.layout, 0);
    const int64_t size = values_[operands[0]].size;
    if (value.op == Op::kView) {
      std::string index = place_in(value.layout, size);
      if (operands.size() > 1) index += " + " + clamped(operands[1], value.layout, size);
      return memory_.load(operands[0], index);
    }
    if (value.op == Op::kTake) {
      return memory_.load(operands[0], cat({"op::clamp(", name_of(operands[1]), ", 0, ",
                                            text(std::min<int64_t>(size - 1, INT32_MAX)), ")"}));
    }
    std::string call = cat({"op::", value.function_name()});
    if (call.ends_with("cast")) call += cat({"<", type_of(value.dtype), ">"});
    for (size_t k = 0; k < operands.size(); ++k) call += (k ? ", " : "(") + name_of(operands[k]);
    return call + ")";
  }

  void define(int id) {
    if (!known_.insert(id).second) return;
    loads +=
        cat({"const ", type_of(values_[id].dtype), " ", name_of(id), " = ", expression(id), ";\n"});
  }

  void update(int id) {
    const Value& value = values_[id];
    std::string index = place_in(value.layout, value.size);
    std::string fits;
    if (value.operands.size() > 2) {
      const std::string shift = "shift" + text(id);
      fits = "fits" + text(id);
      loads += cat({"const int32_t ", shift, " = ", memory_.load(value.operands[2], "0"),
                    ";\nconst bool ", fits, " = ", shift,
                    " == ", clamped(value.operands[2], value.layout, value.size), ";\n"});
      index += " + " + shift;
    }
    store(id, index, fits, name_of(value.operands[1]));
  }

  void store(int id, const std::string& index, const std::string& condition,
             const std::string& what) {
    const Place place = place_of(gpu_, id);
    if (phase_.is_everywhere && memory_.home(place.array) != Home::kEveryThread) {
      stores += "if (G::thread() == 0) ";
    }
    if (!condition.empty()) stores += cat({"if (", condition, ") "});
    stores += cat({memory_.element(place, index), " = ", what, ";\n"});
  }

  const CudaPlan& gpu_;
  const std::vector<Value>& values_;
  const Memory& memory_;
  const Phase& phase_;
  std::set<int> known_;
};

/// Phases as calls of the loops in ranvier/fuse/cuda_*.h.
class Calls {
 public:
  Calls(const CudaPlan& gpu, bool is_on_chip) : gpu_(gpu), memory_(gpu, is_on_chip) {}

  std::string of(const std::vector<Phase>& phases) const {
    std::string calls;
    int epoch = 0;
    for (const Phase& phase : phases) {
      jit::Strings differences;
      for (const auto& [a, b] : phase.barrier_unless_equal) {
        differences.push_back(cat({memory_.load(a, "0"), " != ", memory_.load(b, "0")}));
      }
      if (!differences.empty()) calls += cat({"if (", jit::join(differences, " || "), ") "});
      if (!differences.empty() || phase.epoch > epoch) calls += "grid.barrier();\n";
      epoch = phase.epoch;
      calls += phase.kind == Kind::kPass      ? pass(phase)
               : phase.kind == Kind::kScatter ? scatter(phase)
               : phase.kind < Kind::kScatter  ? fold(phase)
                                              : product(phase);
    }
    return calls;
  }

 private:
  static constexpr const char* kElement = "[&](auto trip, auto i) {\n";

  /// The template arguments of a loop over owned elements.
  std::string owned(const Phase& phase) const {
    const bool is_unrolled = std::ranges::any_of(phase.accesses, [&](const Access& access) {
      return memory_.home(access.array) == Home::kOwnThread;
    });
    return text(gpu_.stage_of(phase).size) + (is_unrolled ? ", true" : ", false");
  }

  std::string pass(const Phase& phase) const {
    const Stage& stage = gpu_.stage_of(phase);
    const Statements statements(gpu_, memory_, phase);
    const int64_t loads = std::ranges::count_if(phase.accesses, [&](const Access& access) {
      return !access.writes && gpu_.arrays[access.array].size > 1 &&
             memory_.home(access.array) != Home::kOwnThread;
    });
    const int64_t most =
        std::ssize(stage.values) > gpu::kShortPass
            ? 1
            : std::clamp<int64_t>(gpu::kLoadsInFlight / (loads + 1), 1, gpu::kUnroll);
    const std::string loop =
        phase.is_everywhere
            ? "pass_everywhere"
            : cat({"pass<", owned(phase), ", ", text(std::min(most, gpu_.trips(stage.size))), ">"});
    return cat({"G::", loop, "(", kElement, statements.loads, "return [=] {\n", statements.stores,
                "};\n});\n"});
  }

  static std::string combine(const Value& value) {
    return cat({"[](auto a, auto b) { return op::", value.function_name(),
                value.function == 0 ? "(b); }" : "(a, b); }"});
  }

  std::string scatter(const Phase& phase) const {
    const Stage& stage = gpu_.stage_of(phase);
    const Value& value = gpu_.value_of(phase);
    return cat({"scatter<G, ", listed({stage.size, value.size}), ">(",
                memory_.pointer(stage.values.back()), ", ", combine(value), ", ", kElement,
                Statements(gpu_, memory_, phase).loads, "return Update<",
                stored_type_of(value.dtype), ">{", name_of(value.operands[1]), ", ",
                name_of(value.operands[2]), "};\n});\n"});
  }

  std::string fold_loop(const Phase& phase) const {
    const Value& v = gpu_.value_of(phase);
    if (phase.kind == Kind::kFoldOwn) return "own<G, " + owned(phase);
    if (phase.kind == Kind::kFoldRuns) return "runs<G, " + owned(phase);
    if (phase.is_everywhere) return "everywhere<G, " + text(phase.parts);
    return "axis<G, " +
           (phase.kind == Kind::kFoldAxis
                ? listed({v.size, v.length, v.inner, phase.parts, folds_by_warps(v) ? 32 : 1})
                : listed({v.size, phase.parts, v.size, 1, phase.parts >= 8 ? 32 : 1}));
  }

  std::string fold(const Phase& phase) const {
    const Value& value = gpu_.value_of(phase);
    const Place partials{phase.array, 0, 0};
    const bool is_second = phase.kind == Kind::kFoldParts;
    const Place target = is_second || phase.array < 0
                             ? place_of(gpu_, gpu_.stage_of(phase).values.back())
                             : partials;
    const std::string element =
        is_second
            ? "return " + memory_.element(partials, "i")
            : cat({Statements(gpu_, memory_, phase).loads, "return ", name_of(value.operands[0])});
    return cat({"fold_", fold_loop(phase), ">(", type_of(sum_type_of(value)), "(",
                memory_.load(value.operands[1], "0"), "), ", combine(value), ", ", kElement,
                element, ";\n}, [&](auto i, auto sum) { ", memory_.element(target, "i"), " = ",
                stored_type_of(gpu_.arrays[target.array].dtype), "(sum); });\n"});
  }

  /// Word by word, since every field has 8 bytes.
  std::string arguments(const Phase& phase, const gpu::Arguments& given) const {
    using Words = std::array<int64_t, sizeof(gpu::Arguments) / sizeof(int64_t)>;
    const Value& value = gpu_.value_of(phase);
    jit::Strings fields;
    for (const int64_t word : std::bit_cast<Words>(given)) {
      const auto [what, offset] = Placeholder::in(word);
      if (!Placeholder::is_in(word)) {
        fields.push_back(text(word));
      } else if (what == Placeholder::kStamp) {
        fields.emplace_back("step.stamp()");
      } else if (what == Placeholder::kScratch) {
        fields.push_back(memory_.pointer({phase.array, 0, offset}));
      } else {
        const bool is_result = what == Placeholder::kResult;
        const Place place =
            place_of(gpu_, is_result ? gpu_.stage_of(phase).values.back() : value.operands[what]);
        // Such an array is one that this phase leaves to its owners, or does not read.
        const Home home = memory_.home(place.array);
        const bool is_owned = home == Home::kOwnThread || home == Home::kOwnBlock;
        fields.push_back(is_owned ? "nullptr" : memory_.pointer(place));
      }
    }
    return cat({"gpu::Arguments{", jit::join(fields, ", "), "}"});
  }

  std::string kernel(const Phase& phase, gpu::Plan plan) const {
    const gpu::Launch& launch = plan.launches[phase.launch];
    gpu::Arguments& a = plan.arguments;
    a.run_bits = launch.run_bits;
    a.reads_queue = launch.reads_queue ? 1 : 0;
    a.parts = launch.parts;
    while (launch.kernel.ends_with("_generated") && gpu_.blocks % a.parts != 0) --a.parts;
    return cat({"gpu::for_each_group<K>(", arguments(phase, a),
                ", [](auto& job) { gpu::", launch.kernel, "(job); });\n"});
  }

  std::string walk(const Phase& phase, const gpu::Plan& plan) const {
    const std::string args = arguments(phase, plan.arguments);
    const int events = events_of(gpu_.value_of(phase), plan);
    const Place place = place_of(gpu_, events);
    const std::string range = listed({place.offset, place.offset + gpu_.plan.values[events].size});
    const std::string test = cat({kElement, "return is_event(",
                                  memory_.element({place.array, place.half, 0}, "i"), ");\n}"});
    if (phase.kind == Kind::kWalkOwnEvents) {
      const auto wanted = std::clamp<int64_t>(
          ceil_div<int64_t>(plan.arguments.fan_out, gpu::kUnroll), gpu::kNarrowestTeam, 32);
      const auto lanes = plan.variant.grouped ? 32 : std::bit_ceil<uint32_t>(wanted);
      return cat(
          {"walk_own_events<G, K, ", range, ", ", text(lanes), ">(", args, ", ", test, ");\n"});
    }
    const std::string list = cat({"step, ", memory_.pointer({phase.array + 1, 0, 0}), ", ",
                                  memory_.pointer({phase.array + 2, 0, 0})});
    return phase.kind == Kind::kListEvents
               ? cat({"list_own_events<G, ", range, ">(", list, ", ", test, ");\n"})
               : cat({"walk_listed_events<G, K>(", args, ", ", list, ");\n"});
  }

  std::string product(const Phase& phase) const {
    const gpu::Plan plan = product_plan(gpu_, gpu_.value_of(phase));
    return cat({"{\nusing K = gpu::", gpu::kind_of(plan.variant), ";\n",
                phase.kind == Kind::kKernel ? kernel(phase, plan) : walk(phase, plan), "}\n"});
  }

  const CudaPlan& gpu_;
  Memory memory_;
};

/// The statements that declare arrays, and move them to their homes and back.
struct Moves {
  std::string declarations, in, turns, out;

  explicit Moves(const CudaPlan& gpu) : gpu_(gpu), memory_(gpu, true) {
    for (int k = 0; k < std::ssize(gpu.arrays); ++k) {
      const CudaArray& array = gpu.arrays[k];
      if (array.first_half >= 0) continue;
      declare(k, array);
      const std::string own = memory_.element({k, 0, 0}, "i");
      const bool is_on_chip = array.home != Home::kDevice;
      if (const auto carry = std::ranges::find(gpu.plan.carries, k);
          carry != gpu.plan.carries.end()) {
        const std::string first = buffer(array, std::ssize(gpu.plan.results) + k);
        const bool is_in_result = !is_on_chip && !array.is_doubled;
        if (is_in_result) in += cat({"if (d", text(k), " != ", first, ") "});
        in += fill(k, own, first + "[i]");
        if (!is_in_result) {
          out +=
              assign(owners(array), buffer(array, carry - gpu.plan.carries.begin()) + "[i]", own);
        }
      } else if (is_on_chip && !array.varies) {
        in += fill(k, own, cat({"d", text(k), "[i]"}));
      } else if (is_on_chip && array.starts_as_zero) {
        for (int half = 0; half < array.halves(); ++half) {
          in += fill(k, memory_.element({k, half, 0}, "i"), "0");
        }
      }
      if (array.is_doubled && is_private(array)) {
        turns += fill(k, own, memory_.element({k, 1, 0}, "i"));
      }
    }
  }

 private:
  static bool is_private(const CudaArray& array) {
    return array.home == Home::kOwnThread || array.home == Home::kEveryThread;
  }

  static std::string buffer(const CudaArray& array, int64_t position) {
    return cat({"buffer<", stored_type_of(array.dtype), ", ", text(position), ">(launch)"});
  }

  static std::string owners(const CudaArray& array) {
    return cat(
        {"for_own<", text(array.size), array.home == Home::kOwnThread ? ", true>" : ", false>"});
  }

  static std::string assign(const std::string& loop, const std::string& to,
                            const std::string& from) {
    return cat({"G::", loop, "([&](auto trip, auto i) { ", to, " = ", from, "; });\n"});
  }

  std::string fill(int k, const std::string& to, const std::string& from) const {
    const CudaArray& array = gpu_.arrays[k];
    if (array.home == Home::kEveryThread) return assign("in_each_thread", to, from);
    const bool is_copied = array.home == Home::kEachBlock;
    return assign(is_copied ? cat({"in_each_block<", text(array.size), ">"}) : owners(array), to,
                  from);
  }

  void declare(int k, const CudaArray& array) {
    const char* type = stored_type_of(array.dtype);
    const auto at = [&](const char* base, int64_t offset) {
      return cat({"reinterpret_cast<", type, "*>(", base, " + ", text(offset), ")"});
    };
    declarations += cat({"auto* const d", text(k), " = ",
                         array.buffer >= 0 ? buffer(array, array.buffer)
                                           : at("launch.scratch", array.scratch_offset),
                         ";\n"});
    if (array.home == Home::kDevice) return;
    const std::string name = cat({"registers", text(k)});
    if (is_private(array)) {
      declarations +=
          cat({type, " ", name, "[", text(array.halves() * memory_.extent(k)), "] = {};\n"});
    }
    declarations +=
        cat({"auto* const c", text(k), " = ",
             is_private(array) ? name : at("gpu::launch_shared()", array.shared_offset), ";\n"});
  }

  const CudaPlan& gpu_;
  Memory memory_;
};

}  // namespace

std::string emit_cuda(const CudaPlan& gpu) {
  const Moves moves(gpu);
  std::string prefetches;
  int buffers = static_cast<int>(gpu.plan.results.size());
  for (const Value& value : gpu.plan.values) {
    buffers += value.is_argument() ? 1 : 0;
    if (value.op == Op::kSliced && gpu.arrays[value.slot].is_used &&
        value.bytes() <= gpu::kPrefetchedSlice) {
      prefetches +=
          cat({"G::fetch_next<", text(value.size), ">(launch, step, d", text(value.slot), ");\n"});
    }
  }
  const char* barrier = "grid.barrier();\n";
  return cat({"#include \"ranvier/fuse/cuda_loops.h\"\n\nnamespace ranvier::fuse {\n\n",
              "using G = Grid<",
              listed({gpu.blocks, gpu.threads}),
              ">;\n\n",
              "extern \"C\" __global__ void __launch_bounds__(",
              listed({gpu.threads, gpu.blocks_per_multiprocessor}),
              ") ranvier_loop(const CudaLaunch launch) {\nG grid(launch);\n",
              moves.declarations,
              "{\nconst Step step{0, 0};\n",
              Calls(gpu, false).of(gpu.once),
              gpu.once.empty() ? "" : barrier,
              moves.in,
              barrier,
              "}\nfor_each_step(launch, [&](const Step step) {\n",
              prefetches,
              Calls(gpu, true).of(gpu.each_step),
              moves.turns,
              gpu.ends_with_barrier ? barrier : "",
              "});\nconst Step step{launch.steps, 0};\n",
              barrier,
              moves.out,
              "}\n",
              buffers > kDirectBuffers
                  ? "\nextern \"C\" __global__ void ranvier_table(const CudaLaunch batch) {\n"
                    "write_table(batch);\n}\n"
                  : "",
              "\n}\n"});
}

}  // namespace ranvier::fuse
