// What a step of a plan costs.
#include <algorithm>
#include <utility>

#include "fuse/ir/plan.h"
#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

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

int count_copies(const Plan& plan, const Stage& stage) {
  return static_cast<int>(std::ranges::count_if(stage.values, [&](int id) {
    const Value& value = plan.values[id];
    return value.op == Op::kMap && value.function == 0 && value.successor >= 0 &&
           !plan.values[value.operands[0]].is_inlined;
  }));
}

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

}  // namespace ranvier::fuse
