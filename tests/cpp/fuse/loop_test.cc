// The loop compiler without JAX: threads, malformed programs, and the edges of its arithmetic.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "fuse/cpu/governor.h"
#include "fuse/ir/plan.h"
#include "fuse/ir/words.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/error.h"
#include "ranvier/fuse/elementwise.h"
#include "ranvier/loop.h"

namespace ranvier::fuse {
namespace {

constexpr int64_t kNeurons = 300'001;
constexpr DType kFloat = DType::kFloat32;

/// Runs nothing until it is destroyed.
class IdlePool final : public cpu::Executor {
 public:
  ~IdlePool() override {
    for (const auto& [task, data] : tasks_) task(data);
  }
  int threads() const override { return 8; }
  void schedule(void (*task)(void*), void* data) noexcept override {
    tasks_.emplace_back(task, data);
  }

 private:
  std::vector<std::pair<void (*)(void*), void*>> tasks_;
};

TEST(FusedLoop, ThreadsNeverChangeTheResult) {
  std::vector<int32_t> targets(kNeurons);
  std::vector<float> first(kNeurons);
  for (int64_t i = 0; i < kNeurons; ++i) {
    targets[i] = static_cast<int32_t>(i * i % kNeurons);
    first[i] = static_cast<float>(i % 7) - 3.5F;
  }
  std::vector<float> voltages(kNeurons);
  std::vector<float> sums(3);
  loop::Step step;
  const loop::Array v = step.state(voltages);
  const loop::Synapses synapses = step.synapses(FixedRows<>{kNeurons, kNeurons, 1, targets.data()});
  const loop::Array next = loop::apply("sin", {v + push(v > 0, synapses, 0.75)});
  step.set(v, next);
  step.record(sum(next), sums);
  loop::Loop network(step);
  const auto run = [&](cpu::Executor* executor, int64_t steps) {
    std::ranges::copy(first, voltages.begin());
    network.run(steps, executor);
    return std::pair(voltages, sums);
  };

  std::vector<float> inputs = first;
  for (int64_t i = 0; i < kNeurons; ++i) inputs[targets[i]] += first[i] > 0 ? 0.75F : 0;
  const std::vector<float> after_one = run(nullptr, 1).first;
  for (int64_t i = 0; i < kNeurons; i += 97) ASSERT_NEAR(after_one[i], std::sin(inputs[i]), 2e-7);

  const auto alone = run(nullptr, 3);
  cpu::ThreadPool pool(3);
  IdlePool idle;
  EXPECT_TRUE(run(&pool, 3) == alone);
  EXPECT_TRUE(run(&idle, 3) == alone);
  targets[4] = kNeurons;
  EXPECT_THROW(run(&pool, 3), InvalidArgument);
}

TEST(Governor, FollowsTheFasterWay) {
  using std::chrono::microseconds;
  Governor governor;
  Governor::Time now = std::chrono::hours(1);
  bool is_shared = false;
  // The part of the next 4,000 batches that is shared, when one alone takes 50 us.
  const auto part_shared = [&](int shared_us, bool is_staffed) {
    int count = 0;
    for (int batch = 0; batch < 4000; ++batch) {
      now += microseconds(is_shared ? shared_us : 50);
      is_shared = governor.shares_after(now, is_staffed);
      count += is_shared ? 1 : 0;
    }
    return count / 4000.0;
  };
  EXPECT_GT(part_shared(30, true), 0.97);
  part_shared(100, true);
  EXPECT_LT(part_shared(100, true), 0.01);
  EXPECT_LT(part_shared(52, false), 0.03);
  part_shared(30, true);
  EXPECT_GT(part_shared(30, true), 0.97);
}

TEST(Governor, LeavesTheThreadsOfALongStepOnlyAfterStalls) {
  using std::chrono::milliseconds;
  Governor governor(/*is_heavy=*/true);
  Governor::Time now = std::chrono::hours(1);
  bool is_shared = true;
  // The part of the next 4,000 batches that is shared, when one alone takes 5 ms.
  const auto part_shared = [&](int shared_ms, int stalled_ms) {
    int count = 0;
    for (int batch = 0; batch < 4000; ++batch) {
      now += milliseconds(is_shared ? shared_ms : 5);
      is_shared = governor.shares_after(now, true, milliseconds(is_shared ? stalled_ms : 0));
      count += is_shared ? 1 : 0;
    }
    return count / 4000.0;
  };
  EXPECT_EQ(part_shared(3, 0), 1);
  EXPECT_LT(part_shared(12, 8), 0.05);
  EXPECT_GT(part_shared(3, 0), 0.9);
}

TEST(FusedLoop, MalformedProgramsAreRefused) {
  const Program sound{
      {{Op::kCarry, kFloat, 9}, {Op::kConstant, kFloat, 1}, {Op::kMap, kFloat, 9, {0}}}, {2}};
  EXPECT_EQ(words_of(read_program(words_of(sound))), words_of(sound));
  EXPECT_EQ(make_plan(sound).results.size(), 1);
  const Node wrong[] = {{Op::kMap, kFloat, 9, {2}},
                        {Op::kMap, kFloat, 9, {1}},
                        {Op::kMap, kFloat, 9, {0}, 1000},
                        {Op::kView, kFloat, 9, {0}, 0, {1, {{9, 1}}}},
                        {Op::kSliced, kFloat, 8},
                        {Op::kResult, kFloat, 9, {1}},
                        {.op = Op::kScan, .size = 9, .operands = {0}, .regions = {sound}}};
  for (const Node& node : wrong) {
    Program program = sound;
    program.nodes[2] = node;
    EXPECT_THROW(make_plan(program), InvalidArgument);
  }
}

TEST(FusedLoop, ArithmeticIsDefinedEverywhere) {
  EXPECT_EQ(op::add(INT32_MAX, 1), INT32_MIN);
  EXPECT_EQ(op::mul<uint16_t>(65535, 65535), 1);
  EXPECT_EQ(op::div(INT64_MIN, int64_t{-1}), INT64_MIN);
  EXPECT_EQ(op::div(7, 0), -1);
  EXPECT_EQ(op::rem(7, 0), 7);
  EXPECT_EQ(op::shift_left(1, 32), 0);
  EXPECT_EQ(op::shift_right_arithmetic<int8_t>(-4, -1), -1);
  EXPECT_EQ(op::cast<int32_t>(NAN), 0);
  EXPECT_EQ(op::cast<uint64_t>(1e30F), UINT64_MAX);
  EXPECT_EQ(op::cast<int64_t>(-1e30), INT64_MIN);
}

}  // namespace
}  // namespace ranvier::fuse
