// Decides whether a GPU gives each group of trials a block of its own, and how many groups.
//
// Only shapes decide, for the default target, so that sums have one order on every GPU.
#include <algorithm>

#include "fuse/cuda/plan.h"
#include "fuse/ir/rewrite.h"

namespace ranvier::fuse {
namespace {

namespace tuned = cuda::detail;

constexpr int64_t kMultiprocessors = CudaTarget{}.multiprocessors;

/// An estimate for a step, in operations of one multiprocessor.
int64_t time_of(const CudaPlan& phases) {
  const CudaPlan gpu = fit(phases, {});
  if (gpu.blocks == 1) return gpu.work * ceil_div(gpu.groups(), kMultiprocessors);
  return gpu.work / std::min(gpu.blocks, kMultiprocessors) + gpu.barriers() * tuned::kOneBlockWork;
}

/// The numbers of groups, by the trials that a multiprocessor then takes. Among equals the fewest
/// groups come first, since a group's trials share their reads of the weights.
std::vector<int64_t> numbers_of_groups(int64_t trials) {
  std::vector<int64_t> numbers;
  for (int64_t n = tuned::kLeastGroups; n <= std::min(trials, tuned::kMostGroups); ++n) {
    if (trials % n == 0) numbers.push_back(n);
  }
  std::ranges::stable_sort(numbers, {},
                           [&](int64_t n) { return trials / n * ceil_div(n, kMultiprocessors); });
  return numbers;
}

/// An output that is summed over the groups would need memory for every group and step.
bool has_partial_output(const Split& split) {
  const std::vector<Form>& forms = split.trials.results;
  return std::find(forms.begin() + std::ssize(split.program.carries()), forms.end(),
                   Form::kPartial) != forms.end();
}

/// Whether every group would repeat one sparse product. Its atomic sums could round differently in
/// each, and the groups would then disagree on what they share.
bool repeats_atomic_sums(const Split& split) {
  const std::vector<Node>& nodes = split.program.nodes;
  std::vector<bool> is_own(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    is_own[id] = node.is_argument()
                     ? split.trials.arguments[id].form != Form::kWhole
                     : std::ranges::any_of(node.operands, [&](int k) { return is_own[k]; });
    const bool is_sparse = node.op == Op::kProduct && node.product.matrix.format != Format::kDense;
    if (!is_own[id] && (is_sparse || node.op == Op::kVisit)) return true;
  }
  return false;
}

std::optional<CudaPlan> in_groups(const Program& program, int64_t trials, const CudaPlan& whole) {
  int64_t most = tuned::kMostGroups;
  for (const int64_t groups : numbers_of_groups(trials)) {
    if (groups > most) continue;
    const std::optional<Split> split = split_trials(program, trials, groups);
    if (!split || has_partial_output(*split) || repeats_atomic_sums(*split)) return {};
    Plan plan = make_plan(split->program, Backend::kCuda);
    plan.trials = split->trials;
    CudaPlan gpu = list_phases(std::move(plan), whole.buffers);
    if (time_of(gpu) >= time_of(whole)) return {};
    if (gpu.scratch_bytes <= whole.scratch_bytes + tuned::kGroupScratchBytes) return gpu;
    most = groups - 1;
  }
  return {};
}

}  // namespace

CudaPlan list_phases(const Program& program) {
  CudaPlan whole = list_phases(make_plan(program, Backend::kCuda),
                               std::ssize(program.results) + program.count_arguments());
  if (whole.work < tuned::kLeastSplitWork) return whole;
  const Program rewritten = rewrite(program);
  for (const int64_t trials : likely_trials(rewritten)) {
    if (std::optional<CudaPlan> gpu = in_groups(rewritten, trials, whole)) return std::move(*gpu);
  }
  return whole;
}

}  // namespace ranvier::fuse
