// From a fitted plan to source text, made of fixed words and of numbers from the plan.
#include <array>
#include <bit>

#include "cuda/program.h"
#include "fuse/cuda/memory_text.h"
#include "fuse/cuda/visit_text.h"
#include "ranvier/fuse/cuda_launch.h"

namespace ranvier::fuse {
namespace {

namespace gpu = cuda::detail;
using namespace cuda_text;
using Kind = Phase::Kind;

constexpr const char* kBarrier = "grid.barrier();\n";

const char* flag(bool value) { return value ? ", true" : ", false"; }

/// Phases as calls of the loops in ranvier/fuse/cuda_*.h.
class Calls {
 public:
  Calls(const CudaPlan& gpu, bool is_on_chip) : gpu_(gpu), memory_(gpu, is_on_chip) {}

  std::string of(std::span<const Phase> phases) const {
    std::string calls;
    int epoch = phases.empty() ? 0 : phases[0].epoch;
    for (const Phase& phase : phases) {
      calls += phase.epoch > epoch ? kBarrier : barrier_if(phase.guards);
      epoch = phase.epoch;
      calls += phase.kind == Kind::kPass           ? pass(phase)
               : phase.kind <= Kind::kFoldParts    ? fold(phase)
               : phase.kind <= Kind::kMergeUpdates ? scatter(phase)
               : phase.kind <= Kind::kVoidVisit    ? visit_text(gpu_, memory_, phase)
                                                   : product(phase);
    }
    return calls;
  }

  std::string barrier_if(const std::vector<Guard>& guards) const {
    std::set<std::string> calls;
    for (const Guard& guard : guards) {
      const std::string other = guard.other < 0 ? "" : ", " + memory_.load(guard.other, "0");
      calls.insert(
          cat({"may_clash<", text(guard.row), ">(", memory_.load(guard.shift, "0"), other, ")"}));
    }
    return calls.empty() ? ""
                         : cat({"if (", toolchain::join({calls.begin(), calls.end()}, " || "), ") ",
                                kBarrier});
  }

 private:
  static constexpr const char* kElement = "[&](auto trip, auto i) {\n";

  /// The template arguments of a loop over owned elements.
  std::string owned(const Phase& phase) const {
    const bool is_unrolled = std::ranges::any_of(phase.accesses, [&](const Access& access) {
      return memory_.home(access.array) == Home::kOwnThread;
    });
    return text(gpu_.stage_of(phase).size) + flag(is_unrolled);
  }

  std::string pass(const Phase& phase) const {
    const Stage& stage = gpu_.stage_of(phase);
    const Element statements(gpu_, memory_, phase);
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

  std::string scatter(const Phase& phase) const {
    const Stage& stage = gpu_.stage_of(phase);
    const Value& value = gpu_.value_of(phase);
    const char* type = stored_type_of(value.dtype);
    toolchain::Strings arrays;
    for (int k = 0; k < 4; ++k) arrays.push_back(memory_.pointer({phase.array + k, 0, 0}));
    const std::string lists =
        cat({"UpdateLists<", type, ", ", type_of(gpu_.arrays[phase.array].dtype), ">{",
             toolchain::join(arrays, ", "), "}, "});
    const bool is_sum = toolchain::is_one_of(value.function_name(), "add sub");
    if (phase.kind == Kind::kMergeUpdates) {
      const bool is_rounded =
          is_floating(value.dtype) && (is_sum || value.function_name() == "mul");
      return cat({"merge_updates<G, ", text(stage.size), flag(is_rounded || value.function == 0),
                  ">(", lists, memory_.pointer(stage.values.back()), ", ", combination_of(value),
                  ");\n"});
    }
    return cat({"link_updates<G, ", owned(phase), ", ", text(value.size), flag(is_sum), ">(", lists,
                kElement, Element(gpu_, memory_, phase).loads, "return Update<", type, ">{",
                name_of(value.operands[1]), ", ", name_of(value.operands[2]), "};\n});\n"});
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
    const Place partials{phase.array, phase.is_late ? 1 : 0, 0};
    const bool is_second = phase.kind == Kind::kFoldParts;
    const Place target = is_second || phase.array < 0
                             ? place_of(gpu_, gpu_.stage_of(phase).values.back())
                             : partials;
    const std::string element =
        is_second
            ? "return " + memory_.element(partials, "i")
            : cat({Element(gpu_, memory_, phase).loads, "return ", name_of(value.operands[0])});
    return cat({"fold_", fold_loop(phase), ">(", identity_of(value), ", ", combination_of(value),
                ", ", kElement, element, ";\n}, [&](auto i, auto sum) { ",
                memory_.element(target, "i"), " = ",
                stored_type_of(gpu_.arrays[target.array].dtype), "(sum); });\n"});
  }

  std::string address(const Phase& phase, const gpu::Source& source) const {
    using Where = gpu::Source::Kind;
    if (source.kind == Where::kNowhere) return "nullptr";
    if (source.kind == Where::kScratch) return memory_.pointer({phase.array, 0, source.offset});
    const Place place = place_of(gpu_, source.kind == Where::kResult
                                           ? gpu_.stage_of(phase).purpose()
                                           : gpu_.value_of(phase).operand_for(source.field));
    // Such an array is one that this phase leaves to its owners, or does not read.
    const Home home = memory_.home(place.array);
    return home == Home::kOwnThread || home == Home::kOwnBlock ? "nullptr" : memory_.pointer(place);
  }

  /// Word by word, since every field has 8 bytes.
  std::string arguments(const Phase& phase, const gpu::Plan& plan) const {
    using Words = std::array<int64_t, sizeof(gpu::Arguments) / sizeof(int64_t)>;
    const gpu::Arguments& given = plan.arguments;
    toolchain::Strings words;
    for (const int64_t word : std::bit_cast<Words>(given)) words.push_back(text(word));
    const auto word_of = [&](const auto& member) -> std::string& {
      const auto bytes =
          reinterpret_cast<const char*>(&member) - reinterpret_cast<const char*>(&given);
      return words[bytes / sizeof(int64_t)];
    };
    word_of(given.stamp) = "step.stamp()";
    for (const gpu::Array* array : gpu::arrays_of(given)) {
      word_of(array->data) = address(phase, plan.source_of(*array));
    }
    return cat({"gpu::Arguments{", toolchain::join(words, ", "), "}"});
  }

  std::string kernel(const Phase& phase, gpu::Plan plan) const {
    const gpu::Launch& launch = plan.launches[phase.launch];
    gpu::Arguments& a = plan.arguments;
    a.run_bits = launch.run_bits;
    a.reads_queue = launch.reads_queue ? 1 : 0;
    a.parts = launch.parts;
    while (launch.kernel.ends_with("_generated") && gpu_.blocks % a.parts != 0) --a.parts;
    return cat({"gpu::for_each_group<K>(", arguments(phase, plan),
                ", [](auto& job) { gpu::", launch.kernel, "(job); });\n"});
  }

  std::string walk(const Phase& phase, const gpu::Plan& plan) const {
    const std::string args = arguments(phase, plan);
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

  std::string clip(const Phase& phase, const gpu::Plan& plan) const {
    if (!phase.checks_bounds) return "";
    const int last = gpu_.arrays[gpu_.value_of(phase).slot].last_bounds;
    return cat({"clip_if_bounds_changed<G, K, ", text(gpu_.arrays[last].size), ">(grid, step, ",
                arguments(phase, plan), ", ", memory_.pointer({last, 0, 0}), ");\n"});
  }

  std::string product(const Phase& phase) const {
    const gpu::Plan plan = product_plan(gpu_, gpu_.value_of(phase));
    return cat({"{\nusing K = gpu::", gpu::kind_of(plan.variant), ";\n",
                phase.kind == Kind::kKernel ? kernel(phase, plan) : walk(phase, plan),
                clip(phase, plan), "}\n"});
  }

  const CudaPlan& gpu_;
  Memory memory_;
};

/// The statements that declare arrays, and move them to their homes and back.
struct Moves {
  std::string declarations, in, turns, out;
  /// The body of `ranvier_gather`.
  std::string gathers;

  explicit Moves(const CudaPlan& gpu) : gpu_(gpu), memory_(gpu, true) {
    if (gpu.plan.trials) declarations = "const int64_t group = gpu::position().trial_group;\n";
    for (int k = 0; k < std::ssize(gpu.arrays); ++k) {
      const CudaArray& array = gpu.arrays[k];
      if (array.first_half >= 0) continue;
      declare(k, array);
      const std::string own = memory_.element({k, 0, 0}, "i");
      const bool is_on_chip = array.home != Home::kDevice;
      if (const auto carry = std::ranges::find(gpu.plan.carries, k);
          carry != gpu.plan.carries.end()) {
        move_carry(k, array, carry - gpu.plan.carries.begin());
      } else if (is_on_chip && !array.varies) {
        in += fill(k, own, cat({"d", text(k), "[i]"}));
      } else if (is_on_chip && array.starts_as_zero) {
        for (int half = 0; half < array.halves(); ++half) {
          in += fill(k, memory_.element({k, half, 0}, "i"), "0");
        }
      }
      if (array.is_doubled && is_private(array.home)) {
        turns += fill(k, own, memory_.element({k, 1, 0}, "i"));
      }
    }
  }

 private:
  static std::string buffer(const CudaArray& array, int64_t position) {
    const std::string whole =
        cat({"buffer<", stored_type_of(array.dtype), ", ", text(position), ">(launch)"});
    return array.form == Form::kOwn ? cat({"(", whole, " + group * ", text(array.size), ")"})
                                    : whole;
  }

  static std::string at(const CudaArray& array, const std::string& base, int64_t offset) {
    return cat(
        {"reinterpret_cast<", stored_type_of(array.dtype), "*>(", base, " + ", text(offset), ")"});
  }

  std::string in_device(const CudaArray& array) const {
    const std::string own = gpu_.plan.trials ? " + group * " + text(gpu_.group_bytes) : "";
    std::string scratch = at(array, "launch.scratch" + own, array.scratch_offset);
    if (array.buffer < 0) return scratch;
    const std::string given = buffer(array, array.buffer);
    return array.is_common_output() ? cat({"group == 0 ? ", given, " : ", scratch}) : given;
  }

  void move_carry(int k, const CudaArray& array, int64_t position) {
    const std::string own = memory_.element({k, 0, 0}, "i");
    const std::string first = buffer(array, gpu_.buffer_of_argument(k));
    const bool is_partial = array.form == Form::kPartial;
    const bool is_in_result = array.home == Home::kDevice && array.buffer >= 0;
    if (is_in_result) in += cat({"if (d", text(k), " != ", first, ") "});
    // The step is linear in a partial carry, so one group takes its whole first value.
    in += fill(k, own, is_partial ? cat({"group == 0 ? ", first, "[i] : 0"}) : first + "[i]");
    if (is_in_result) return;
    if (!array.is_gathered()) {
      out += assign(owners(array), buffer(array, position) + "[i]", own);
      return;
    }
    const std::string last = Memory(gpu_, false).pointer({k, 0, 0});
    if (array.home != Home::kDevice) out += assign(owners(array), last + "[i]", own);
    gathers += cat({"auto* const d", text(k), " = ",
                    at(array, "launch.scratch", array.scratch_offset), ";\ngather_groups<",
                    listed({array.size, is_partial ? gpu_.groups() : 1, gpu_.group_bytes}), ">(",
                    last, ", ", buffer(array, position), ");\n"});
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
    declarations += cat({"auto* const d", text(k), " = ", in_device(array), ";\n"});
    if (array.form && gpu_.plan.slots[k].kind == Slot::Kind::kArgument &&
        gpu_.buffer_of_argument(k) < 0) {
      declarations += cat({"if (G::thread() == 0) *d", text(k), " = int32_t(group);\n", kBarrier});
    }
    if (array.home == Home::kDevice) return;
    const std::string name = cat({"registers", text(k)});
    if (is_private(array.home)) {
      declarations +=
          cat({type, " ", name, "[", text(array.halves() * memory_.extent(k)), "] = {};\n"});
    }
    declarations +=
        cat({"auto* const c", text(k), " = ",
             is_private(array.home) ? name : at(array, "gpu::launch_shared()", array.shared_offset),
             ";\n"});
  }

  const CudaPlan& gpu_;
  Memory memory_;
};

}  // namespace

std::string emit_cuda(const CudaPlan& gpu) {
  const Moves moves(gpu);
  std::string prefetches;
  for (const Value& value : gpu.plan.values) {
    if (value.op == Op::kSliced && gpu.arrays[value.slot].is_used &&
        value.bytes() <= gpu::kPrefetchedSlice) {
      prefetches +=
          cat({"G::fetch_next<", text(value.size), ", ", Memory(gpu, true).step_stride(value.slot),
               ">(launch, step, d", text(value.slot), ");\n"});
    }
  }
  const Calls calls(gpu, true);
  const auto first_late = std::ranges::find(gpu.each_step, true, &Phase::is_late);
  std::string late = calls.of({first_late, gpu.each_step.end()});
  if (!late.empty()) {
    late = cat({"for_step_before(launch, step.count, [&](const Step step) {\n", late, "});\n"});
  }

  std::string source = "#include \"ranvier/fuse/cuda_loops.h\"\n\nnamespace ranvier::fuse {\n\n";
  source += cat({"using G = Grid<", listed({gpu.blocks, gpu.threads}), ">;\n\n"});
  source += cat({"extern \"C\" __global__ void __launch_bounds__(",
                 listed({gpu.threads, gpu.blocks_per_multiprocessor}), ")\n"});
  source += "ranvier_loop(const CudaLaunch launch) {\nG grid(launch);\n" + moves.declarations;
  source += "{\nconst Step step{0, 0};\n";
  if (!gpu.once.empty()) source += Calls(gpu, false).of(gpu.once) + kBarrier;
  source += cat({moves.in, kBarrier, "}\nfor_each_step(launch, [&](const Step step) {\n"});
  source += cat({prefetches, calls.of({gpu.each_step.begin(), first_late}), late, moves.turns});
  source += gpu.ends_with_barrier ? kBarrier : calls.barrier_if(gpu.last_guards);
  source += cat({"});\nconst Step step{launch.steps, 0};\n", kBarrier, late, moves.out, "}\n\n"});
  if (!moves.gathers.empty()) {
    source += "extern \"C\" __global__ void ranvier_gather(const CudaLaunch launch) {\n";
    source += cat({"const Step step{launch.steps, 0};\n", moves.gathers, "}\n\n"});
  }
  if (gpu.buffers > kDirectBuffers) {
    source += "extern \"C\" __global__ void ranvier_table(const CudaLaunch batch) {\n";
    source += "write_table(batch);\n}\n\n";
  }
  return source + "}\n";
}

}  // namespace ranvier::fuse
