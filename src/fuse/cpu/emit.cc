#include "fuse/cpu/emit.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "fuse/cpu/tuning.h"
#include "fuse/statements.h"
#include "ranvier/fuse/cpu_loops.h"
#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

using std::to_string;
using toolchain::cat;

/// A stage that is no product, as statements for the loops of ranvier/fuse/cpu_loops.h.
struct Model {
  /// Every array has a constant stride between two multiples of this many elements.
  int64_t run = 1;
  /// Takes the pointers and numbers that the others use from `slots` and `numbers`.
  std::string pointers;
  std::vector<int64_t> numbers;
  /// For the run that starts at element `first`.
  std::string per_run;
  /// Opens the contiguous flags and counts through `strip`.
  std::string per_strip;
  /// For element `j` of that run. In a reduction it returns the element to fold.
  std::string per_element;
  /// Of a reduction: its length, the array of results, the identity in the type of the partial
  /// results, and a function that combines two of those.
  std::string reduction;
  /// Of a scatter: their number. Its `begin` and `end` are those of its targets.
  std::string updates;
  /// If the pass changes nothing where these bools are false.
  std::string events;
  /// Whether elements have 4 bytes or more, and whether any have fewer even in a wide strip.
  bool has_wide = false;
  bool has_narrow = false;
};

/// About how many cycles pass until the result of a function is there.
int64_t latency_of(const Value& value) {
  const std::string_view name = value.function_name();
  if (value.op != Op::kMap) return 0;
  if (toolchain::is_one_of(name, "div sqrt rsqrt")) return 12;
  return value.is_series() ? 60 : is_floating(value.dtype) ? 3 : 1;
}

constexpr std::string_view kWideStrips = "Strips::kWide";

std::string_view choose_strips(const Plan& plan, const Stage& stage, const Model& model) {
  std::map<int, int64_t> ready;
  int64_t longest = 0;
  for (const int id : stage.values) {
    int64_t start = 0;
    for (const int operand : plan.values[id].operands) start = std::max(start, ready[operand]);
    longest = std::max(longest, ready[id] = start + latency_of(plan.values[id]));
  }
  if (stage.kind == Stage::Kind::kPass && longest >= kDeepCycles && model.run >= kDeepRun) {
    return "Strips::kDeep";
  }
  const bool widens = model.has_wide && !model.has_narrow && !model.per_strip.empty();
  return widens && model.run >= kWidenedRun ? kWideStrips : "Strips::kPlain";
}

class Writer final : Statements {
 public:
  /// With `widens`, int8 and int16 are computed as int32, and go through strips as bools do.
  Writer(const Plan& plan, const Stage& stage, bool widens)
      : Statements(plan, stage), widens_(widens) {
    model_.run = std::max<int64_t>(stage.size, 1);
  }

  Model model() && {
    write();
    if (stage_.kind == Stage::Kind::kScatter) scatter(stage_.purpose());
    if (stage_.kind == Stage::Kind::kReduction) reduce(stage_.purpose());
    if (stage_.changes == Stage::Changes::kAtEvents)
      note_events(values_[stage_.values[0]].operands[0]);
    for (const int id : stage_.clears) stores_ += cat({address(id), "[first + j] = 0;\n"});
    model_.per_element += stores_;
    return std::move(model_);
  }

 private:
  /// Of a value in memory, or of an inlined window on one.
  std::string address(int id) {
    const Value& value = values_[id];
    if (value.is_inlined) {
      return cat({"(", address(value.operands[0]), " + ", number(value.places.offset), ")"});
    }
    const auto [entry, is_new] = pointed_.try_emplace(value.slot, pointed_.size());
    std::string pointer = cat({"s", to_string(entry->second)});
    if (is_new) {
      const std::string slot = number(value.slot);
      model_.pointers += cat({"auto* const ", pointer, " = static_cast<",
                              stored_type_of(value.dtype), "*>(slots[", slot, "]);\n"});
    }
    return pointer;
  }

  /// Values are numbered within the stage, so that equal stages get equal text.
  std::string name(int id) override {
    return name_of(named_.try_emplace(id, static_cast<int>(named_.size())).first->second);
  }

  std::string number(int64_t n) override {
    const std::string k = to_string(model_.numbers.size());
    model_.numbers.push_back(n);
    model_.pointers += cat({"const int64_t n", k, " = numbers[", k, "];\n"});
    return "n" + k;
  }

  bool is_widened(DType dtype) const {
    return widens_ && (dtype == DType::kInt8 || dtype == DType::kInt16);
  }
  bool is_opened(DType dtype) const { return dtype == DType::kBool || is_widened(dtype); }
  DType computed_as(DType dtype) override { return is_widened(dtype) ? DType::kInt32 : dtype; }

  std::string call(const Value& map, const toolchain::Strings& operands) override {
    const DType source = values_[map.operands.back()].dtype;
    if (!is_widened(map.dtype) && !is_widened(source)) return call_of(map, operands);
    Node wide{.op = map.op, .dtype = computed_as(map.dtype), .function = map.function};
    const std::string_view function = map.function_name();
    const bool is_cast = function == "cast";
    const bool fits = is_cast ? !is_widened(map.dtype) || source == DType::kBool
                              : toolchain::is_one_of(function,
                                                     "copy select is_event eq ne lt le gt ge max "
                                                     "min sign bit_and bit_or bit_xor bit_not");
    if (fits) return call_of(wide, operands);
    model_.has_narrow |=
        is_cast ? !is_integer(source) : !toolchain::is_one_of(function, "add sub mul neg abs");
    // A compiler that saw the number would go back to the narrow type.
    const std::string spare = number(32 - 8 * size_of(map.dtype));
    return cat({"wrapped(", call_of(wide, operands), ", ", spare, ")"});
  }

  /// Element j of a run lies at `start + j * stride`.
  struct Place {
    std::string start = "first";
    int64_t stride = 1;

    std::string index() const {
      return stride == 0 ? start : cat({start, " + j * ", to_string(stride)});
    }
  };

  /// Names element j of an array of the given type. `access` is "read", "write", or "count" to
  /// read a byte as a number.
  std::string element(const std::string& array, DType dtype, const Place& place,
                      std::string_view access = "read") {
    if (is_opened(dtype) && place.stride == 1) {
      const std::string bytes = cat({"bytes", to_string(opened_++)});
      model_.per_strip += cat({"auto ", bytes, " = strip.", access == "write" ? "write(" : "read(",
                               array, " + ", place.start, ");\n"});
      // A vector compares by "greater" in one instruction, and by "unequal" in two.
      return dtype == DType::kBool && access == "read" ? cat({"(", bytes, "[j] > 0)"})
                                                       : bytes + "[j]";
    }
    model_.has_narrow |= is_opened(dtype) && (place.stride != 0 || access == "write");
    return cat({array, "[", place.index(), "]"});
  }

  /// Of a value's places.
  Place locate(int id, const std::string& shift) {
    const Places& places = values_[id].places;
    std::string start = cat({number(places.offset), shift.empty() ? "" : " + int64_t{", shift,
                             shift.empty() ? "" : "}"});
    int64_t inner = places.size();
    for (const Axis& axis : places.axes) {
      const bool is_outermost = inner == places.size();
      inner /= axis.extent;
      if (axis.stride == 0) continue;
      start += cat({" + first / ", to_string(inner), is_outermost ? "" : " % ",
                    is_outermost ? "" : to_string(axis.extent), " * ", to_string(axis.stride)});
    }
    const std::string at = "at_" + name(id);
    model_.per_run += cat({"const int64_t ", at, " = ", start, ";\n"});
    if (!places.axes.empty()) model_.run = std::gcd(model_.run, places.axes.back().extent);
    return {at, places.innermost().stride};
  }

  std::string load(int id) override {
    const Value& value = values_[id];
    if (!value.is_counted) return element(address(id), value.dtype, {});
    const std::string v = name(id);
    const std::string tally = "tally_" + v;
    model_.per_run += cat({"const TallyReader<", type_of(value.dtype), "> ", tally, "({",
                           address(id), ", ", number(value.size), "});\n"});
    model_.per_strip +=
        cat({"const auto* rest_", v, " = ", tally, ".rest_from(first + strip.begin());\n"});
    return cat({tally, ".sum(", element(tally + ".counts", DType::kBool, {}, "count"), ", rest_", v,
                "[j - strip.begin()])"});
  }

  std::string load_at(int id, const std::string& index) override {
    model_.has_narrow |= is_opened(values_[id].dtype);
    return cat({address(id), "[", index, "]"});
  }

  std::string load_through(int source, int view, const std::string& shift) override {
    return element(address(source), values_[source].dtype, locate(view, shift));
  }

  std::string place(int id) override { return locate(id, "").index(); }

  void declare(DType dtype, const std::string& statement, bool is_uniform) override {
    (is_uniform ? model_.per_run : model_.per_element) += statement;
    if (dtype != DType::kBool) (size_of(dtype) < 4 ? model_.has_narrow : model_.has_wide) = true;
  }

  void store(int id, const std::string& what) override {
    stores_ += cat({element(address(id), values_[id].dtype, {}, "write"), " = ", what, ";\n"});
  }

  void store_through(int id, const std::string& shift, const std::string& condition,
                     const std::string& what) override {
    const DType dtype = values_[id].dtype;
    std::string array = address(id);
    Place place = locate(id, shift);
    if (!condition.empty() && place.stride != 1) {
      stores_ += cat({"if (", condition, ") "});
    } else if (!condition.empty()) {
      // A branch could keep the loop from being vectorised, so a dropped update goes elsewhere.
      const std::string unused = "unused_" + name(id);
      model_.pointers += cat({stored_type_of(dtype), " ", unused, "[kMostPassElements];\n"});
      model_.per_run += cat({"auto* const to_", name(id), " = ", condition, " ? ", array, " + ",
                             std::exchange(place.start, "0"), " : ", unused, ";\n"});
      array = "to_" + name(id);
    }
    stores_ += cat({element(array, dtype, place, "write"), " = ", what, ";\n"});
  }

  void scatter(int id) {
    const Value& value = values_[id];
    const std::string index = name(value.operands[1]);
    model_.updates = number(stage_.size);
    const std::string target = cat({address(id), "[", index, "]"});
    stores_ += cat({"if (", index, " >= begin && ", index, " < end) ", target, " = ",
                    combination_of(value), "(", type_of(value.dtype), "(", target, "), ",
                    name(value.operands[2]), ");\n"});
  }

  void note_events(int id) {
    const Value& events = values_[id];
    const Value& sum = values_[stage_.purpose()];
    const bool is_in_memory = !events.is_inlined || events.is_window();
    if (is_in_memory && sum.slot == values_[sum.operands[0]].slot) model_.events = address(id);
  }

  void reduce(int id) {
    const Value& value = values_[id];
    const bool is_long = value.length > kMostLanes;
    model_.reduction = cat({is_long ? number(value.length) : to_string(value.length), ", ",
                            address(id), ", ", identity_of(value), ", ", combination_of(value)});
    stores_ += cat({"return ", name(value.operands[0]), ";\n"});
  }

  bool widens_;
  Model model_;
  std::string stores_;
  std::map<int, size_t> pointed_;
  std::map<int, int> named_;
  int opened_ = 0;
};

/// The body of a stage's function.
std::string body_of(const Plan& plan, const Stage& stage, const Model& model) {
  const Value& last = plan.values[stage.purpose()];
  const bool is_one_run = model.run == stage.size && stage.size >= kSharedCodeElements;
  const std::string run = to_string(is_one_run ? kMostElements : model.run);
  const std::string strips = cat({run, ", ", choose_strips(plan, stage, model)});
  std::string loop = cat({"in_order<", run, ">(0, ", model.updates});
  if (stage.kind == Stage::Kind::kReduction) {
    const bool has_partials = last.inner == 1 && !last.folds_in_order();
    loop =
        cat({"reduce<", strips, ", ", to_string(lanes_for(has_partials ? last.length : last.inner)),
             ", ", to_string(last.inner), has_partials ? ", true" : ", false", ">(begin, end, ",
             model.reduction});
  } else if (!model.events.empty()) {
    loop = cat({"pass_near_events<", run, ">(begin, end, ", model.events});
  } else if (stage.kind == Stage::Kind::kPass) {
    loop = cat({"pass<", strips, ">(begin, end"});
  }
  return cat({model.pointers, loop,
              ", [&](int64_t first, const auto& strips, const auto& each) {\n", model.per_run,
              "strips([&](const auto& strip) {\n", model.per_strip,
              "each(strip, first, [&](int64_t j) {\n", model.per_element, "});\n});\n});\n"});
}

std::string signature(size_t function) {
  return cat({"void stage_", to_string(function),
              "(void* const* slots, const int64_t* numbers, int64_t begin, int64_t end)"});
}

void add_stages(const Plan& plan, std::map<std::string, size_t>& bodies, CpuSource& source) {
  for (const Stage& stage : plan.stages) {
    for (const Plan& region : plan.values[stage.purpose()].plans)
      add_stages(region, bodies, source);
    if (!stage.is_generated()) continue;
    Model model = Writer(plan, stage, true).model();
    if (stage.kind != Stage::Kind::kPass || !model.events.empty() ||
        choose_strips(plan, stage, model) != kWideStrips) {
      model = Writer(plan, stage, false).model();
    }
    const auto [entry, is_new] = bodies.try_emplace(body_of(plan, stage, model), bodies.size());
    source.uses.push_back({entry->second, std::move(model.numbers)});
    if (!is_new) continue;
    source.functions.push_back(
        cat({"[[gnu::flatten]] ", signature(entry->second), " {\n", entry->first, "}\n\n"}));
  }
}

}  // namespace

CpuSource emit_cpu(const Plan& plan) {
  CpuSource source{
      "#include \"ranvier/fuse/cpu_options.h\"\n#include \"ranvier/fuse/cpu_loops.h\"\n\nusing "
      "namespace ranvier;\n"
      "using namespace ranvier::fuse;\n\n"};
  std::map<std::string, size_t> bodies;
  add_stages(plan, bodies, source);
  std::string list;
  for (size_t k = 0; k < bodies.size(); ++k) {
    source.table += signature(k) + ";\n";
    list += cat({"stage_", to_string(k), ", "});
  }
  source.table += cat({"\nextern \"C\" [[gnu::visibility(\"default\")]]\n",
                       "const StageFunction ranvier_stages[] = {", list, "nullptr};\n"});
  return source;
}

}  // namespace ranvier::fuse
