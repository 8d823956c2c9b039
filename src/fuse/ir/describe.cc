// A plan in words.
#include <set>
#include <sstream>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {
namespace {

void describe_product(std::ostream& out, const Product& product) {
  constexpr const char* kPrimitives[] = {"push", "pull", "per-synapse product"};
  constexpr const char* kFormats[] = {"compressed", "fixed-number", "coordinate", "dense",
                                      "generated"};
  out << kPrimitives[static_cast<int>(product.primitive)] << " through a "
      << kFormats[static_cast<int>(product.matrix.format)] << " matrix of " << product.matrix.rows
      << " x " << product.matrix.cols;
  if (product.groups * product.batch > 1) out << ", batch of " << product.groups * product.batch;
  if (product.accumulate) out << ", in place";
}

void describe_stage(std::ostream& out, const Plan& plan, const Stage& stage) {
  if (stage.kind == Stage::Kind::kProduct) {
    describe_product(out, plan.values[stage.values[0]].product);
    if (plan.values[stage.values[0]].is_tally) out << ", counting events";
    return;
  }
  if (stage.kind == Stage::Kind::kCheck) {
    out << "check of " << plan.values[stage.values[0]].requirement.name;
    return;
  }
  constexpr const char* kKinds[] = {"pass over ", "reduction of ", "scatter of "};
  std::set<int> read;
  size_t written = stage.clears.size();
  int copies = 0;
  for (const int id : stage.values) {
    const Value& value = plan.values[id];
    written += value.slot >= 0 ? 1 : 0;
    const bool is_copy = value.op == Op::kMap && value.function == 0 && value.successor >= 0;
    copies += is_copy && !plan.values[value.operands[0]].is_inlined ? 1 : 0;
    for (const Read& operand : value.reads) {
      const Value& source = plan.values[operand.value];
      if (source.stage != value.stage && source.size > 1) read.insert(source.slot);
    }
  }
  out << kKinds[static_cast<int>(stage.kind)] << stage.size << ": operations "
      << stage.values.size() << ", arrays read " << read.size() << ", written " << written;
  if (copies > 0) out << ", copied before an update " << copies;
}

}  // namespace

std::string describe(const Plan& plan) {
  std::ostringstream out;
  const Stage* previous = nullptr;
  int passes = 0;
  int barriers = 0;
  for (const Stage& stage : plan.stages) {
    if (previous == nullptr || previous->varies != stage.varies) {
      out << (stage.varies ? "Each step:\n" : "Once:\n");
    } else if (previous->level != stage.level) {
      out << "  -- barrier --\n";
    }
    if (stage.varies) {
      passes += stage.is_generated() ? 1 : 0;
      barriers += previous == nullptr || previous->level != stage.level ? 1 : 0;
    }
    describe_stage(out << "  ", plan, stage);
    out << '\n';
    previous = &stage;
  }
  int64_t state = 0;
  for (const int carry : plan.carries) state += plan.values[carry].bytes();
  int64_t spare = 0;
  int64_t output = 0;
  for (const Slot& slot : plan.slots) {
    spare += slot.kind == Slot::Kind::kSpare ? slot.bytes : 0;
    output += slot.kind == Slot::Kind::kOutput ? slot.bytes : 0;
  }
  out << "Passes a step: " << passes << ". Barriers a step, with the one that ends it: " << barriers
      << ".\nBytes: state " << state << " (" << state - spare << " updated in place), scratch "
      << plan.scratch_bytes << ", output " << output << " a step.";
  return out.str();
}

}  // namespace ranvier::fuse
