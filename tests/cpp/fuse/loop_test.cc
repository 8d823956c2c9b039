// The loop compiler without JAX: threads, malformed programs, and the edges of its arithmetic.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "fuse/cpu/governor.h"
#include "fuse/cpu/loop.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/error.h"
#include "toolchain/files.h"

namespace ranvier::fuse {
namespace {

constexpr int64_t kNeurons = 300'001;
constexpr DType kFloat = DType::kFloat32;

int function(std::string_view name) {
  return static_cast<int>(std::ranges::find(functions(), name, &Function::name) -
                          functions().begin());
}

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

/// v = sin(v + twice the push of v > 0), with one synapse a neuron; the output is the sum of v.
Program network() {
  Node push{Op::kProduct, kFloat, kNeurons, {0, 1, 4}};
  push.product.matrix = {.format = Format::kFixed,
                         .rows = kNeurons,
                         .cols = kNeurons,
                         .entries = kNeurons,
                         .indices = {nullptr, DType::kInt32},
                         .weights = {nullptr, kFloat},
                         .weight_kind = WeightKind::kShared};
  push.product.by_row = {{nullptr, DType::kBool}, Reading::kEvents};
  return {{{Op::kConstant, DType::kInt32, kNeurons},
           {Op::kConstant, kFloat, 1},
           {Op::kConstant, kFloat, 1},
           {Op::kCarry, kFloat, kNeurons},
           {Op::kMap, DType::kBool, kNeurons, {3}, function("is_event")},
           push,
           push,
           {Op::kMap, kFloat, kNeurons, {5, 6}, function("add")},
           {Op::kMap, kFloat, kNeurons, {3, 7}, function("add")},
           {Op::kMap, kFloat, kNeurons, {8}, function("sin")},
           {Op::kReduce, kFloat, 1, {9, 2}, function("add"), {}, kNeurons}},
          {9, 10}};
}

TEST(FusedLoop, ThreadsNeverChangeTheResult) {
  const toolchain::ScratchDirectory cache(toolchain::temporary_root() + "/ranvier-test-");
  setenv("RANVIER_CACHE_DIR", cache.path().c_str(), 1);
  const CpuLoop loop(make_plan(network()), RANVIER_SOURCE_DIR "/include");
  std::vector<int32_t> targets(kNeurons);
  std::vector<float> first(kNeurons);
  for (int64_t i = 0; i < kNeurons; ++i) {
    targets[i] = static_cast<int32_t>(i * i % kNeurons);
    first[i] = static_cast<float>(i % 7) - 3.5F;
  }
  const float weight = 0.375F;
  const float zero = 0;
  const auto run = [&](cpu::Executor* executor, int64_t steps) {
    std::vector<float> v(kNeurons);
    std::vector<float> sums(steps);
    std::vector<std::byte> scratch(loop.scratch_bytes(), std::byte{0xff});
    const void* arguments[] = {targets.data(), &weight, &zero, first.data()};
    void* results[] = {v.data(), sums.data()};
    loop.run({arguments, results, scratch}, steps, false, executor);
    return std::pair(v, sums);
  };

  std::vector<float> inputs = first;
  for (int64_t i = 0; i < kNeurons; ++i) inputs[targets[i]] += first[i] > 0 ? 2 * weight : 0;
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

TEST(FusedLoop, MalformedProgramsAreRefused) {
  const Node wrong[] = {{Op::kMap, kFloat, kNeurons, {9}},
                        {Op::kMap, kFloat, kNeurons, {1}},
                        {Op::kMap, kFloat, kNeurons, {8}, 1000},
                        {Op::kView, kFloat, kNeurons, {8}, 0, {1, {{kNeurons, 1}}}},
                        {Op::kCarry, kFloat, kNeurons}};
  for (const Node& node : wrong) {
    Program program = network();
    program.nodes[9] = node;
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
