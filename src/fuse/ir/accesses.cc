#include "fuse/ir/accesses.h"

#include <algorithm>

namespace ranvier::fuse {
namespace {

constexpr int64_t kMostSweptUpdates = 128;

class Lister {
 public:
  Lister(const Plan& plan, const Stage& stage) : plan_(plan), values_(plan.values), stage_(stage) {}

  std::vector<Touch> list() && {
    const bool is_pass = stage_.kind == Stage::Kind::kPass;
    for (const int id : stage_.values) {
      if (is_pass) {
        add_to_pass(id);
        continue;
      }
      for (const Read& read : values_[id].reads) add(read.value, false);
      add(id, true);
    }
    if (!is_pass && extent_of(plan_, stage_) > 0) {
      for (Touch& touch : found_) {
        if (touch.slot == values_[stage_.purpose()].slot) touch.offset = 0;
      }
    }
    for (const int id : stage_.clears) add(id, true, 0);
    return std::move(found_);
  }

 private:
  void add(int id, bool writes, std::optional<int64_t> offset = {}, int64_t row = 0) {
    const auto [source, start] = plan_.source_of(id);
    const Value& value = values_[source];
    if (value.slot < 0) return;
    if (offset) *offset += start;
    if (row > 0 && (offset != 0 || value.size % row != 0)) offset.reset();
    found_.push_back({value.slot, writes, offset, row, size_of(value.dtype)});
  }

  /// Whether a shift is a multiple of `row`, or so far out that an update is dropped.
  bool is_whole_rows(int id, int64_t row) const {
    const Value& value = values_[id];
    const std::vector<int>& operands = value.operands;
    const auto is_whole = [&](int k) { return is_whole_rows(k, row); };
    if (value.op == Op::kFill) {
      const auto number = static_cast<int32_t>(value.bits);
      return number % row == 0 || number == INT32_MIN;
    }
    if (value.op != Op::kMap) return false;
    if (value.function_name() == "select") return is_whole(operands[1]) && is_whole(operands[2]);
    return value.function_name() == "mul" && values_[operands[1]].op == Op::kFill &&
           static_cast<int32_t>(values_[operands[1]].bits) % row == 0;
  }

  /// Of a view or an update, whose shift would be the operand at `position`.
  void add_through(int id, bool writes, const Value& value, size_t position) {
    const Places& places = value.places;
    const bool is_shifted = value.operands.size() > position;
    if (is_shifted) add(value.operands[position], false);
    const bool is_local = places.is_contiguous() &&
                          (!is_shifted || is_whole_rows(value.operands[position], places.size()));
    if (!is_local) return add(id, writes);
    add(id, writes, places.offset, is_shifted ? places.size() : 0);
  }

  void read_operands(const Value& value) {
    if (value.op == Op::kView) return add_through(value.operands[0], false, value, 1);
    if (value.op == Op::kTake) add(value.operands[0], false);
    for (size_t k = 0; k < value.operands.size(); ++k) {
      if (!value.reads_locally(k)) continue;
      const Value& operand = values_[value.operands[k]];
      operand.is_inlined ? read_operands(operand) : add(value.operands[k], false, 0);
    }
  }

  void add_to_pass(int id) {
    const Value& value = values_[id];
    read_operands(value);
    value.op == Op::kUpdate ? add_through(id, true, value, 2) : add(id, true, 0);
  }

  const Plan& plan_;
  const std::vector<Value>& values_;
  const Stage& stage_;
  std::vector<Touch> found_;
};

}  // namespace

bool is_small_scatter(const Value& value, const std::vector<Value>& values) {
  return value.op == Op::kScatter && value.size >= kLeastSwept &&
         values[value.operands[1]].size <= kMostSweptUpdates;
}

int64_t extent_of(const Plan& plan, const Stage& stage) {
  if (stage.kind == Stage::Kind::kPass) return stage.size;
  const Value& value = plan.values[stage.purpose()];
  const auto reads_base = [&](const Read& read) {
    return plan.values[read.value].slot == value.slot;
  };
  const bool can_cut = is_small_scatter(value, plan.values) && stage.values.size() == 1 &&
                       std::ranges::count_if(value.reads, reads_base) == 1;
  return can_cut ? value.size : 0;
}

std::vector<Touch> touches_of(const Plan& plan, const Stage& stage) {
  return Lister(plan, stage).list();
}

}  // namespace ranvier::fuse
