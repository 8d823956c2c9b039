#include "fuse/statements.h"

#include <algorithm>

#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

using std::to_string;
using toolchain::cat;

}  // namespace

std::string literal(DType dtype, uint64_t bits) {
  if (dtype == DType::kBool) return bits != 0 ? "true" : "false";
  return cat({"op::bitcast<", type_of(dtype), ">(static_cast<uint", to_string(8 * size_of(dtype)),
              "_t>(", to_string(bits), "ULL))"});
}

const char* type_of(DType dtype) {
  constexpr const char* kNames[] = {"Float16",  "float",    "double",  "BFloat16", "int8_t",
                                    "int16_t",  "int32_t",  "int64_t", "uint8_t",  "uint16_t",
                                    "uint32_t", "uint64_t", "bool"};
  return kNames[static_cast<int>(dtype)];
}

const char* stored_type_of(DType dtype) {
  return type_of(dtype == DType::kBool ? DType::kUInt8 : dtype);
}

const char* index_type(int64_t size) { return size <= INT32_MAX ? "int32_t" : "int64_t"; }

std::string name_of(int id) { return cat({"v", to_string(id)}); }

std::string identity_of(const Value& value) {
  return cat({type_of(value.sum_type()), "(", literal(value.dtype, value.bits), ")"});
}

std::string combination_of(const Value& value) {
  return cat({"[](auto a, auto b) { return op::", value.function_name(),
              value.function == 0 ? "(b); }" : "(a, b); }"});
}

std::string call_of(const Node& map, const toolchain::Strings& operands) {
  const std::string target =
      map.function_name().ends_with("cast") ? cat({"<", type_of(map.dtype), ">"}) : "";
  return cat({"op::", map.function_name(), target, "(", toolchain::join(operands, ", "), ")"});
}

void Statements::write() {
  for (const int id : stage_.values) {
    const Value& value = values_[id];
    for (size_t k = 0; k < value.operands.size(); ++k) {
      if (value.reads_locally(k)) define(value.operands[k]);
    }
    if (value.op == Op::kUpdate) update(id);
    if (!value.is_pointwise()) continue;
    define(id);
    if (value.slot >= 0) store(id, name(id));
  }
}

/// The nearest shift with which the places stay inside `size` elements.
std::string Statements::clamped(const std::string& shift, const Places& places, int64_t size) {
  return cat({"op::clamp<", index_type(size), ">(", shift, ", ", number(-places.lowest()), ", ",
              number(size - 1 - places.highest()), ")"});
}

std::string Statements::expression(int id) {
  const Value& value = values_[id];
  const std::vector<int>& operands = value.operands;
  if (value.op == Op::kFill) return literal(value.dtype, value.bits);
  if (value.op == Op::kIota) return cat({"static_cast<int32_t>(", place(id), ")"});
  const int64_t size = values_[operands[0]].size;
  if (value.op == Op::kView) {
    const bool is_shifted = operands.size() > 1;
    return load_through(operands[0], id,
                        is_shifted ? clamped(load_at(operands[1], "0"), value.places, size) : "");
  }
  if (value.op == Op::kTake) {
    return load_at(operands[0], cat({"op::clamp<int32_t>(", name(operands[1]), ", 0, ",
                                     number(std::min<int64_t>(size - 1, INT32_MAX)), ")"}));
  }
  toolchain::Strings names;
  for (const int operand : operands) names.push_back(name(operand));
  return call(value, names);
}

void Statements::define(int id) {
  if (!known_.insert(id).second) return;
  const Value& value = values_[id];
  const bool is_here = value.is_inlined || std::ranges::binary_search(stage_.values, id);
  const bool is_uniform = is_here && value.is_view_like() && value.places.innermost().stride == 0;
  const std::string text = is_here ? expression(id) : load(id);
  const DType dtype = computed_as(value.dtype);
  declare(dtype, cat({"const ", type_of(dtype), " ", name(id), " = ", text, ";\n"}), is_uniform);
}

void Statements::update(int id) {
  const Value& value = values_[id];
  std::string shift;
  std::string fits;
  if (value.operands.size() > 2) {
    shift = "shift_" + name(id);
    fits = "fits_" + name(id);
    declare(DType::kBool,
            cat({"const int32_t ", shift, " = ", load_at(value.operands[2], "0"), ";\nconst bool ",
                 fits, " = ", shift, " == ", clamped(shift, value.places, value.size), ";\n"}),
            true);
  }
  store_through(id, shift, fits, name(value.operands[1]));
}

}  // namespace ranvier::fuse
