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
  if (product.wanted.present()) out << ", skipping what is multiplied by zero";
}

void describe_stages(std::ostream& out, const Plan& plan, const std::string& indent);

void describe_regions(std::ostream& out, const Value& value, const std::string& indent) {
  if (value.op == Op::kScan) out << "inner loop of " << value.length << " steps";
  if (value.op == Op::kWhile) out << "inner loop, while a condition holds";
  if (value.op == Op::kBranch) out << "branch to one of " << value.plans.size() << " cases";
  if (value.op == Op::kVisit) {
    const Visit& visit = value.visit;
    out << "rule on the synapses of active " << (visit.is_by_col ? "columns" : "rows") << " of "
        << visit.rows << " x " << visit.cols << ", " << visit.lanes << " at a time";
    if (visit.is_by_col) out << ", reading every index";
  }
  for (size_t k = 0; k < value.plans.size(); ++k) {
    if (value.op == Op::kBranch) out << '\n' << indent << "Case " << k << ':';
    describe_stages(out, value.plans[k], indent + "  ");
  }
}

void describe_stage(std::ostream& out, const Plan& plan, const Stage& stage) {
  if (stage.kind == Stage::Kind::kProduct) {
    describe_product(out, plan.values[stage.values[0]].product);
    if (plan.values[stage.values[0]].is_counted) out << ", counting events";
    return;
  }
  if (stage.kind == Stage::Kind::kCheck) {
    out << "check of " << plan.values[stage.values[0]].requirement.name;
    return;
  }
  if (stage.kind == Stage::Kind::kCall) {
    const std::string& routine = plan.values[stage.purpose()].call.routine;
    out << "call of " << routine.substr(0, routine.find('#'));
    return;
  }
  constexpr const char* kKinds[] = {"pass over ", "reduction of ", "scatter of "};
  std::set<int> read;
  size_t written = stage.clears.size();
  for (const int id : stage.values) {
    const Value& value = plan.values[id];
    written += value.slot >= 0 ? 1 : 0;
    for (const Read& operand : value.reads) {
      const Value& source = plan.values[operand.value];
      if (source.stage != value.stage && source.size > 1) read.insert(source.slot);
    }
  }
  out << kKinds[static_cast<int>(stage.kind)] << stage.size << ": operations "
      << stage.values.size() << ", arrays read " << read.size() << ", written " << written;
  if (stage.changes == Stage::Changes::kAtSums) out << ", adding a push in place";
  if (const int copies = count_copies(plan, stage); copies > 0)
    out << ", copied before an update " << copies;
}

/// Each line starts with its line break.
void describe_stages(std::ostream& out, const Plan& plan, const std::string& indent) {
  if (plan.trials) {
    out << '\n'
        << indent << "The trials go in " << plan.trials->groups
        << " groups, each through all the steps by itself. For one group:";
  }
  const Stage* previous = nullptr;
  for (const Stage& stage : plan.stages) {
    if (previous == nullptr || previous->varies != stage.varies) {
      out << '\n' << indent << (stage.varies ? "Each step:" : "Once:");
    } else if (previous->level != stage.level) {
      out << '\n' << indent << "  -- barrier --";
    }
    out << '\n' << indent << (stage.continues ? "    and in each block, " : "  ");
    if (plan.values[stage.purpose()].has_regions()) {
      describe_regions(out, plan.values[stage.purpose()], indent + "  ");
    } else {
      describe_stage(out, plan, stage);
    }
    previous = &stage;
  }
}

}  // namespace

std::string describe(const Plan& plan) {
  std::ostringstream out;
  describe_stages(out, plan, "");
  const Summary sum = summarize(plan);
  out << "\nPasses a step: " << sum.passes
      << ". Barriers a step, with the one that ends it: " << sum.barriers << ".\nBytes: state "
      << sum.state_bytes << " (" << sum.state_bytes - sum.spare_bytes
      << " updated in place), scratch " << plan.scratch_bytes << ", output " << sum.output_bytes
      << " a step.";
  return out.str().substr(1);
}

}  // namespace ranvier::fuse
