#include "fuse/cpu/emit.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "fuse/cpu/tuning.h"
#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

using std::to_string;
using toolchain::cat;

std::string name_of(int id) { return cat({"v", to_string(id)}); }

/// A stage that is no product, as statements for the loops of ranvier/fuse/cpu_loops.h.
struct Model {
  /// Every array has a constant stride between two multiples of this many elements.
  int64_t run = 1;
  /// Takes the pointers that the others use from `slots`.
  std::string pointers;
  /// For the run that starts at element `first`.
  std::string per_run;
  /// Opens the contiguous flags and counts through `strip`.
  std::string per_strip;
  /// For element `j` of that run. In a reduction it returns the element to fold.
  std::string per_element;
  /// Of a reduction: the array of results, the identity in the type of the partial results, and a
  /// function that combines two of those.
  std::string reduction;
  /// Whether elements have 4 bytes or more, and whether any have fewer even in a wide strip.
  bool has_wide = false;
  bool has_narrow = false;

  bool widens() const {
    return has_wide && !has_narrow && !per_strip.empty() && run >= kWidenedRun;
  }
};

class Writer {
 public:
  Writer(const Plan& plan, const Stage& stage) : values_(plan.values), stage_(stage) {
    model_.run = std::max<int64_t>(stage.size, 1);
  }

  Model write() && {
    for (const int id : stage_.values) {
      const Value& value = values_[id];
      for (size_t k = 0; k < value.operands.size(); ++k) {
        if (value.reads_locally(k)) fetch(value.operands[k]);
      }
      if (value.is_pointwise()) compute(id);
      if (value.slot >= 0) store(id);
    }
    for (const int id : stage_.clears) stores_ += cat({address(id), "[first + j] = 0;\n"});
    // Stores come last, so that a carry can be overwritten while its old value is still in use.
    model_.per_element += stores_;
    return std::move(model_);
  }

 private:
  /// Of a value in memory, or of an inlined window on one.
  std::string address(int id) {
    const Value& value = values_[id];
    if (value.is_inlined) {
      return cat({"(", address(value.operands[0]), " + ", to_string(value.places.offset), ")"});
    }
    const std::string slot = to_string(value.slot);
    if (pointed_.insert(value.slot).second) {
      model_.pointers += cat({"auto* const s", slot, " = static_cast<", stored_type_of(value.dtype),
                              "*>(slots[", slot, "]);\n"});
    }
    return "s" + slot;
  }

  /// The shifts with which the places stay inside `size` elements, as two arguments.
  static std::string shift_range(const Places& places, int64_t size) {
    return cat({to_string(-places.lowest()), ", ", to_string(size - 1 - places.highest())});
  }

  /// Element j of a run lies at `start + j * stride`.
  struct Place {
    std::string start = "first";
    int64_t stride = 1;

    std::string index() const {
      return stride == 0 ? start : cat({start, " + j * ", to_string(stride)});
    }
  };

  /// Names element j of an array of the given type. `access` is the strip's "read" or "write".
  std::string element(const std::string& array, DType dtype, const Place& place,
                      std::string_view access = "read", std::string_view condition = "") {
    if (dtype == DType::kBool && place.stride == 1) {
      const std::string name = cat({"bytes", to_string(opened_++)});
      model_.per_strip += cat({"auto ", name, " = strip.", access, "(", array, " + ", place.start,
                               condition.empty() ? "" : ", ", condition, ");\n"});
      return name + "[j]";
    }
    model_.has_narrow |= dtype == DType::kBool && (place.stride != 0 || access != "read");
    return cat({array, "[", place.index(), "]"});
  }

  /// Of a value's places.
  Place place(int id, const std::string& shift) {
    const Places& places = values_[id].places;
    std::string start = to_string(places.offset) + shift;
    int64_t inner = places.size();
    for (const Axis& axis : places.axes) {
      const bool is_outermost = inner == places.size();
      inner /= axis.extent;
      if (axis.stride == 0) continue;
      start += cat({" + first / ", to_string(inner), is_outermost ? "" : " % ",
                    is_outermost ? "" : to_string(axis.extent), " * ", to_string(axis.stride)});
    }
    const std::string name = cat({"at", to_string(id)});
    model_.per_run += cat({"const int64_t ", name, " = ", start, ";\n"});
    if (!places.axes.empty()) model_.run = std::gcd(model_.run, places.axes.back().extent);
    return {name, is_uniform(places) ? 0 : places.axes.back().stride};
  }

  static bool is_uniform(const Places& places) {
    return places.axes.empty() || places.axes.back().stride == 0;
  }

  void define(std::string& part, int id, const std::string& expression) {
    part += cat({"const ", type_of(values_[id].dtype), " ", name_of(id), " = ", expression, ";\n"});
    known_.insert(id);
    if (values_[id].dtype == DType::kBool) return;
    (size_of(values_[id].dtype) < 4 ? model_.has_narrow : model_.has_wide) = true;
  }

  void fetch(int id) {
    if (known_.contains(id)) return;
    if (values_[id].is_inlined) return compute(id);
    if (values_[id].is_tally) return fetch_tally(id);
    define(model_.per_element, id, element(address(id), values_[id].dtype, {}));
  }

  void fetch_tally(int id) {
    const Value& value = values_[id];
    const std::string v = name_of(id);
    const std::string tally = "tally_" + v;
    model_.per_run += cat({"const TallyReader<", type_of(value.dtype), "> ", tally, "({",
                           address(id), ", ", to_string(value.size), "});\n"});
    model_.per_strip +=
        cat({"const auto* rest_", v, " = ", tally, ".rest_from(first + strip.begin());\n"});
    define(model_.per_element, id,
           cat({tally, ".sum(", element(tally + ".counts", DType::kBool, {}), ", rest_", v,
                "[j - strip.begin()])"}));
  }

  void compute(int id) {
    const Value& value = values_[id];
    const std::vector<int>& operands = value.operands;
    std::string& part = value.op == Op::kMap || value.op == Op::kTake || !is_uniform(value.places)
                            ? model_.per_element
                            : model_.per_run;
    if (value.op == Op::kIota) {
      define(part, id, cat({"static_cast<int32_t>(", place(id, "").index(), ")"}));
    } else if (value.op == Op::kView) {
      std::string shift;
      if (operands.size() > 1) {
        shift = cat({" + op::clamp<int64_t>(*", address(operands[1]), ", ",
                     shift_range(value.places, values_[operands[0]].size), ")"});
      }
      define(part, id, element(address(operands[0]), value.dtype, place(id, shift)));
    } else if (value.op == Op::kTake) {
      model_.has_narrow |= value.dtype == DType::kBool;
      const int64_t last = std::min<int64_t>(values_[operands[0]].size - 1, INT32_MAX);
      define(part, id,
             cat({address(operands[0]), "[op::clamp(", name_of(operands[1]), ", 0, ",
                  to_string(last), ")]"}));
    } else {
      toolchain::Strings names;
      for (const int operand : operands) names.push_back(name_of(operand));
      const std::string target =
          value.function_name().ends_with("cast") ? cat({"<", type_of(value.dtype), ">"}) : "";
      define(part, id,
             cat({"op::", value.function_name(), target, "(", toolchain::join(names, ", "), ")"}));
    }
  }

  void store(int id) {
    const Value& value = values_[id];
    const std::vector<int>& operands = value.operands;
    const char* type = type_of(value.dtype);
    if (value.op == Op::kUpdate) {
      std::string shift;
      std::string fits = "true";
      if (operands.size() > 2) {
        const std::string name = cat({"shift", to_string(id)});
        model_.per_run += cat({"const int64_t ", name, " = *", address(operands[2]),
                               ";\nconst bool ", name, "_fits = ", name, " == op::clamp<int64_t>(",
                               name, ", ", shift_range(value.places, value.size), ");\n"});
        fits = name + "_fits";
        shift = " + " + name;
      }
      stores_ += cat({"if (", fits, ") ",
                      element(address(id), value.dtype, place(id, shift), "write", fits), " = ",
                      name_of(operands[1]), ";\n"});
    } else if (value.op == Op::kScatter) {
      const std::string index = name_of(operands[1]);
      const std::string target = cat({address(id), "[", index, "]"});
      stores_ += cat({"if (", index, " >= 0 && ", index, " < ", to_string(value.size), ") ", target,
                      " = op::", value.function_name(), "<", type, ">(",
                      value.function == 0 ? "" : target + ", ", name_of(operands[2]), ");\n"});
    } else if (value.op == Op::kReduce) {
      model_.reduction = cat(
          {address(id), ", static_cast<", type_of(value.sum_type()), ">(*", address(operands[1]),
           "), [](auto a, auto b) { return op::", value.function_name(), "(a, b); }"});
      stores_ += cat({"return ", name_of(operands[0]), ";\n"});
    } else {
      stores_ +=
          cat({element(address(id), value.dtype, {}, "write", "true"), " = ", name_of(id), ";\n"});
    }
  }

  const std::vector<Value>& values_;
  const Stage& stage_;
  Model model_;
  std::string stores_;
  std::set<int> known_;
  std::set<int> pointed_;
  int opened_ = 0;
};

std::string cpu_function(const Plan& plan, const Stage& stage, const std::string& name) {
  const Model model = Writer(plan, stage).write();
  const Value& last = plan.values[stage.values.back()];
  const std::string run = to_string(model.run);
  const std::string strips = run + (model.widens() ? ", true" : ", false");
  std::string loop = cat({"in_order<", run, ">(begin, end"});
  if (stage.kind == Stage::Kind::kReduction) {
    loop = cat({"reduce<", strips, ", ", to_string(last.length), ", ", to_string(last.inner),
                last.folds_in_order() ? ", true" : ", false", ">(begin, end, ", model.reduction});
  } else if (stage.kind == Stage::Kind::kPass) {
    loop = cat({"pass<", strips, ">(begin, end"});
  }
  return cat({"[[gnu::flatten]] static void ", name,
              "(void* const* slots, int64_t begin, int64_t end) {\n", model.pointers, loop,
              ", [&](int64_t first, const auto& strips, const auto& each) {\n", model.per_run,
              "strips([&](const auto& strip) {\n", model.per_strip,
              "each(strip, first, [&](int64_t j) {\n", model.per_element, "});\n});\n});\n}\n\n"});
}

}  // namespace

const char* type_of(DType dtype) {
  constexpr const char* kNames[] = {"Float16",  "float",    "double",  "BFloat16", "int8_t",
                                    "int16_t",  "int32_t",  "int64_t", "uint8_t",  "uint16_t",
                                    "uint32_t", "uint64_t", "bool"};
  return kNames[static_cast<int>(dtype)];
}

const char* stored_type_of(DType dtype) {
  return type_of(dtype == DType::kBool ? DType::kUInt8 : dtype);
}

std::string emit_cpu(const Plan& plan) {
  std::string source = "#include \"ranvier/fuse/cpu_loops.h\"\n\nnamespace ranvier::fuse {\n\n";
  std::string table;
  for (size_t k = 0; k < plan.stages.size(); ++k) {
    if (!plan.stages[k].is_generated()) continue;
    const std::string name = cat({"stage_", to_string(k)});
    source += cpu_function(plan, plan.stages[k], name);
    table += cat({"functions[", to_string(k), "] = ranvier::fuse::", name, ";\n"});
  }
  return cat({source, "}\n\nextern \"C\" [[gnu::visibility(\"default\")]]\n",
              "void ranvier_stages(ranvier::fuse::StageFunction* functions) {\n", table, "}\n"});
}

}  // namespace ranvier::fuse
