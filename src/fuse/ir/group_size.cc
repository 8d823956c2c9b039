// Chooses which axis is that of trials, and how many of them go in a group.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "fuse/ir/trials.h"

namespace ranvier::fuse {
namespace {

/// A dense product, or one of values, may read its whole matrix in a step, once for this many
/// trials.
constexpr int64_t kTrialsPerMatrix = 8;
/// A dense matrix that leaves a core's cache is better read once for all trials. Its steps are so
/// long that barriers cost nothing.
constexpr int64_t kLargeMatrixEntries = 1 << 18;
/// A pass over fewer elements spends much of its time starting.
constexpr int64_t kGroupElements = 1024;
/// Of the vectors that events come in, about one neuron in this many is taken to be active.
constexpr int64_t kNeuronsPerEvent = 16;
/// The terms of a dense product that cost as much as one operation on an element.
constexpr int64_t kDenseTerms = 4;
/// What a routine is taken to cost for each element of its inputs.
constexpr double kRoutineOperations = 16;

bool reads_whole_matrix(const Product& product) {
  return !is_sparse(product.by_row.reading) && !is_sparse(product.by_col.reading);
}

int64_t work_of_step(const Program& program) {
  const std::vector<bool> varies = find_varying(program);
  int64_t work = 0;
  for (size_t id = 0; id < varies.size(); ++id) work += varies[id] ? work_of(program.nodes[id]) : 0;
  return work;
}

/// 1 if no number suits.
int64_t choose_groups(const Program& program, int64_t count) {
  int64_t least = 1;
  int64_t widest = 1;
  for (const Node& node : program.nodes) {
    if (node.op == Op::kCarry && node.leading == count)
      widest = std::max(widest, node.size / count);
    const Product& product = node.product;
    if (node.op != Op::kProduct || product.batch == 1) continue;
    const bool is_dense = product.matrix.format == Format::kDense;
    if (is_dense && product.matrix.entries > kLargeMatrixEntries) return 1;
    if (!is_dense && !reads_whole_matrix(product)) continue;
    // In a convolution, each trial has many vectors.
    least = std::max(least, kTrialsPerMatrix / std::max<int64_t>(product.batch / count, 1));
  }
  const int64_t best = std::max(least, kGroupElements / widest);
  int64_t chosen = 1;
  double nearest = INFINITY;
  for (int64_t size = ceil_div<int64_t>(least, 2); size <= std::min(count / 2, 8 * best); ++size) {
    const int64_t groups = count / size;
    if (count % size != 0 || 8 * size < best) continue;
    // Two threads share a small odd number of groups badly.
    const double distance =
        std::abs(std::log2(static_cast<double>(size) / static_cast<double>(best))) +
        (groups % 2 == 1 ? 4.0 / static_cast<double>(groups) : 0);
    if (distance < nearest) std::tie(chosen, nearest) = std::pair(groups, distance);
  }
  return chosen;
}

}  // namespace

int64_t work_of(const Node& node) {
  if (node.is_argument() || node.is_view_like()) return 0;
  if (node.op == Op::kReduce) return node.size * node.length;
  if (node.op == Op::kUpdate) return node.places.size();
  double work = static_cast<double>(node.size);
  if (node.op == Op::kProduct) {
    const Product& product = node.product;
    const MatrixRef& m = product.matrix;
    // A generated matrix's density is known only when it runs; one in ten is a guess.
    const int64_t entries = m.format == Format::kGenerated ? m.rows * m.cols / 10 : m.entries;
    work = static_cast<double>(entries) * static_cast<double>(product.batch * product.groups);
    work /= static_cast<double>((reads_whole_matrix(product) ? 1 : kNeuronsPerEvent) *
                                (m.format == Format::kDense ? kDenseTerms : 1));
  }
  for (const Call::Array& input : node.call.inputs) {
    work += kRoutineOperations *
            std::accumulate(input.shape.begin(), input.shape.end(), 1.0, std::multiplies<double>());
  }
  double runs = static_cast<double>(std::max<int64_t>(node.length, 1));
  if (node.op == Op::kVisit) {
    const Visit& visit = node.visit;
    runs = static_cast<double>(visit.groups) *
           static_cast<double>(ceil_div(visit.entries, kNeuronsPerEvent * visit.lanes));
  }
  for (const Program& region : node.regions) {
    work += static_cast<double>(work_of_step(region)) * runs;
  }
  return static_cast<int64_t>(std::min(work, static_cast<double>(kMostElements)));
}

std::vector<int64_t> likely_trials(const Program& program) {
  std::map<int64_t, int64_t> carries_by_extent;
  for (const int id : program.carries()) {
    if (program.nodes[id].leading > 1 && program.nodes[id].size > 0)
      ++carries_by_extent[program.nodes[id].leading];
  }
  // The extent that most carries have is the likeliest.
  std::vector<int64_t> counts;
  while (counts.size() < 4 && !carries_by_extent.empty()) {
    const auto likeliest =
        std::ranges::max_element(carries_by_extent, {}, [](auto& x) { return x.second; });
    counts.push_back(likeliest->first);
    carries_by_extent.erase(likeliest);
  }
  return counts;
}

std::optional<Split> split_trials(const Program& program) {
  for (const int64_t count : likely_trials(program)) {
    const int64_t groups = choose_groups(program, count);
    if (groups == 1) continue;
    std::optional<Split> split = split_trials(program, count, groups);
    // Every group repeats the work on whole values.
    if (split && 2 * work_of_step(split->program) <= 3 * work_of_step(program) / groups)
      return split;
  }
  return {};
}

}  // namespace ranvier::fuse
