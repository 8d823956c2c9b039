// Groups of trials give what the whole batch gives, on any number of threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "fuse/builder/graph.h"
#include "fuse/cpu/loop.h"
#include "fuse/ir/rewrite.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/include_directory.h"

namespace ranvier::loop {
namespace {

using fuse::Form;
using fuse::Op;
using Floats = std::vector<float>;

constexpr int64_t kTrials = 48;
constexpr int64_t kNeurons = 128;
constexpr int64_t kSteps = 5;

/// Has a carry and an output of each form.
fuse::Program network(bool couples_trials) {
  const auto graph = std::make_shared<detail::Graph>();
  const auto argument = [&](Op role, const Shape& shape) {
    return graph->argument(role, DType::kFloat32, shape);
  };
  const Array v = argument(Op::kCarry, {kTrials, kNeurons});
  const Array clock = argument(Op::kCarry, {});
  const Array sums = argument(Op::kCarry, {kNeurons, kNeurons});
  const Array weights = argument(Op::kConstant, {kNeurons, kNeurons});
  const Array x = argument(Op::kSliced, {kTrials, kNeurons});
  const Array trial = detail::positions(*graph, v.shape(), 0, DType::kFloat32);
  Array next = tanh(dot(v, weights) + flip(x, {1}) * clock + trial / 64);
  if (couples_trials) next = next - sum(next, {0}) / kTrials;
  fuse::Program program = graph->finish({next, clock / 2, sums + dot(transpose(v, {1, 0}), next),
                                         sum(next, {1}), clock * 3, sum(next, {0}) * clock});
  program.may_regroup_sums = true;
  return program;
}

std::vector<Floats> run(const fuse::CpuLoop& loop, const fuse::Program& program,
                        cpu::Executor* threads) {
  std::mt19937 random(1);
  std::vector<Floats> given, results;
  std::vector<const void*> arguments;
  std::vector<void*> targets;
  for (int id = 0; id < program.count_arguments(); ++id) {
    const fuse::Node& node = program.nodes[id];
    Floats& array = given.emplace_back(node.size * (node.op == Op::kSliced ? kSteps : 1));
    std::ranges::generate(array, [&] { return std::normal_distribution<float>(0, 0.1F)(random); });
    arguments.push_back(array.data());
  }
  for (size_t k = 0; k < program.results.size(); ++k) {
    results.emplace_back(program.nodes[program.results[k]].size * (k < 3 ? 1 : kSteps), -7);
    // The carries start in their results, as XLA has them.
    if (k < 3) arguments[k] = (results[k] = given[k]).data();
    targets.push_back(results[k].data());
  }
  std::vector<std::byte> scratch(4 * loop.scratch_bytes(), std::byte{0xff});
  loop.run({arguments, targets}, scratch, kSteps, true, threads);
  return results;
}

TEST(Trials, GroupsGiveWhatTheWholeBatchGives) {
  const fuse::Program program = network(false);
  const fuse::CpuLoop in_groups(program, default_include_directory());
  const std::vector forms{Form::kOwn, Form::kWhole, Form::kPartial};
  const fuse::Trials& trials = in_groups.plan().trials.value();
  EXPECT_TRUE(std::ranges::equal(std::span(trials.results).first(3), forms));
  EXPECT_TRUE(std::ranges::equal(std::span(trials.results).last(3), forms));

  fuse::Program exact = program;
  exact.may_regroup_sums = false;
  const fuse::CpuLoop whole(exact, default_include_directory());
  EXPECT_FALSE(whole.plan().trials.has_value());

  const std::vector<Floats> alone = run(in_groups, program, nullptr);
  const std::vector<Floats> expected = run(whole, program, nullptr);
  for (size_t k = 0; k < alone.size(); ++k) {
    for (size_t i = 0; i < alone[k].size(); ++i)
      ASSERT_NEAR(alone[k][i], expected[k][i], 1e-4) << k;
  }
  for (const int threads : {2, 5, 16}) {
    cpu::ThreadPool pool(threads);
    EXPECT_TRUE(run(in_groups, program, &pool) == alone) << threads;
  }
}

TEST(Trials, ThoseThatMeetStayTogether) {
  EXPECT_FALSE(split_trials(fuse::rewrite(network(true))).has_value());
}

}  // namespace
}  // namespace ranvier::loop
