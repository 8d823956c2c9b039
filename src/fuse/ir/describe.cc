// A plan in words.
#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include "fuse/ir/plan.h"
#include "toolchain/text.h"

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

int count_copies(const Plan& plan, const Stage& stage) {
  return static_cast<int>(std::ranges::count_if(stage.values, [&](int id) {
    const Value& value = plan.values[id];
    return value.op == Op::kMap && value.function == 0 && value.successor >= 0 &&
           !plan.values[value.operands[0]].is_inlined;
  }));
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

/// How often a `while` is taken to run.
constexpr int64_t kLikelyTurns = 4;

/// What an element of a generated stage costs, in vectorised additions. Measured with AVX2.
int64_t additions_of(const Plan& plan, const Stage& stage) {
  int64_t sum = 0;
  int64_t plain = 0;
  bool is_scalar = false;
  for (const int id : stage.values) {
    const Value& value = plan.values[id];
    const std::string_view name = value.function_name();
    is_scalar |= value.is_scalar_call();
    if (value.is_scalar_call() || (value.is_series() && toolchain::is_one_of(name, "sin cos"))) {
      sum += 300;
    } else if (value.is_series()) {
      const bool is_long = toolchain::is_one_of(name, "exp2 tanh sinh cosh atan erf");
      sum += (is_long ? 70 : 25) * std::max<int64_t>(size_of(value.dtype) / 4, 1);
    } else {
      ++plain;
    }
  }
  return (sum + plain) * (is_scalar ? 2 : 1) + (is_scalar ? 6 * plain : 0);
}

/// A branch counts as its first case, or as the one with a `while`, which XLA may run regardless.
void add_work(const Plan& plan, double times, Summary& summary) {
  const auto add = [&](int64_t& total, int64_t work) {
    total +=
        static_cast<int64_t>(std::min<double>(times * static_cast<double>(work), kMostElements));
  };
  for (const Stage& stage : plan.stages) {
    if (!stage.varies) continue;
    add(summary.stages, 1);
    const Value& value = plan.values[stage.purpose()];
    if (stage.is_generated()) {
      for (const int id : stage.values) {
        add(summary.operations, stage.size * plan.values[id].operations());
      }
      add(summary.additions, stage.size * additions_of(plan, stage));
    } else if (stage.kind == Stage::Kind::kRegions) {
      const auto repeating = std::ranges::find_if(value.plans, [](const Plan& region) {
        return std::ranges::count(region.values, Op::kWhile, &Node::op) > 0;
      });
      const Plan& region = repeating == value.plans.end() ? value.plans[0] : *repeating;
      const int64_t turns =
          value.op == Op::kWhile ? kLikelyTurns : std::max<int64_t>(value.length, 1);
      const int64_t runs = turns * (region.trials ? region.trials->groups : 1);
      add_work(region, times * static_cast<double>(runs), summary);
    } else {
      const bool is_sparse =
          value.op == Op::kProduct && value.product.matrix.format != Format::kDense;
      add(is_sparse ? summary.sparse_terms : summary.other_work, work_of(value));
    }
  }
}

}  // namespace

Summary summarize(const Plan& plan) {
  Summary summary{.groups = plan.trials ? plan.trials->groups : 1};
  add_work(plan, 1, summary);
  int level = -1;
  for (const Stage& stage : plan.stages) {
    if (!stage.varies) continue;
    summary.passes += stage.is_generated() && !stage.continues ? 1 : 0;
    summary.barriers += std::exchange(level, stage.level) != stage.level ? 1 : 0;
    summary.copies += count_copies(plan, stage);
    const Value& value = plan.values[stage.purpose()];
    summary.counted_pushes += value.is_counted ? 1 : 0;
    summary.accumulating_products += value.product.accumulate ? 1 : 0;
    summary.skipping_products += value.product.wanted.present() ? 1 : 0;
  }
  for (const int carry : plan.carries) summary.state_bytes += plan.values[carry].bytes();
  for (const Slot& slot : plan.slots) {
    summary.spare_bytes += slot.kind == Slot::Kind::kSpare ? slot.bytes : 0;
    summary.output_bytes += slot.kind == Slot::Kind::kOutput ? slot.bytes : 0;
  }
  return summary;
}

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
