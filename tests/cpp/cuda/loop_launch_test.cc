// The launch of a fused loop against the recording driver, and the emulator's grid barrier.
#include <gtest/gtest.h>

#include "cuda/emulator.h"
#include "cuda/recording_driver.h"
#include "fuse/cuda/loop.h"
#include "ranvier/error.h"
#include "ranvier/fuse/cuda_grid.h"

namespace ranvier::testing {
namespace {

using fuse::Op;

/// Reverses a carry in each step, beside that many unused constants.
fuse::Program reversal(int64_t size, int constants = 0) {
  fuse::Program program{{{Op::kCarry, DType::kFloat32, size}}, {constants + 1}};
  program.nodes.resize(constants + 1, {Op::kConstant, DType::kFloat32, 1});
  program.nodes.push_back({Op::kView, DType::kFloat32, size, {0}, 0, {size - 1, {{size, -1}}}});
  return program;
}

/// Reverses each trial of a carry, and perhaps sums the trials in another.
fuse::Program trials_of(int64_t trials, int64_t size, bool sums) {
  const int64_t all = trials * size;
  fuse::Program program{
      {{.op = Op::kCarry, .dtype = DType::kInt32, .size = all, .leading = trials},
       {Op::kCarry, DType::kInt32, size},
       {Op::kView, DType::kInt32, all, {0}, 0, {size - 1, {{trials, size}, {size, -1}}}},
       {Op::kReduce, DType::kInt32, size, {0}, fuse::function_named("add"), {}, trials, size},
       {Op::kMap, DType::kInt32, size, {1, 3}, fuse::function_named("add")}},
      {2, 4}};
  if (!sums) program = {{program.nodes[0], program.nodes[2]}, {1}};
  return program;
}

class CudaLoopLaunch : public ::testing::Test {
 protected:
  /// Runs the loop twice, and returns its last launch.
  RecordingDriver::Launch run(const fuse::Program& program) {
    fuse::CudaLoop loop(program, [this](const fuse::CudaPlan& plan, int /*architecture*/) {
      built.push_back(plan.blocks);
      return "code";
    });
    scratch.assign(loop.scratch_bytes(), 1);
    buffers.resize(program.nodes.size());
    for (void*& buffer : buffers) buffer = static_cast<void*>(&buffer);
    gpu.on_launch = [&](const RecordingDriver::Launch& /*launch*/, void** arguments) {
      parameters.push_back(*static_cast<fuse::CudaLaunch*>(arguments[0]));
    };
    loop.prepare();
    for (int k = 0; k < 2; ++k) loop.run(buffers, scratch.data(), 7, true, gpu.stream());
    EXPECT_TRUE(gpu.context_stack.empty());
    return gpu.launches.back();
  }

  RecordingDriver gpu;
  RecordingDriver::Gpu& device = gpu.gpus[0];
  std::vector<int64_t> built;
  std::vector<char> scratch;
  std::vector<void*> buffers;
  std::vector<fuse::CudaLaunch> parameters;
};

TEST_F(CudaLoopLaunch, ASmallLoopIsOnePlainLaunchAfterAFill) {
  const RecordingDriver::Launch launch = run(reversal(20'000));
  EXPECT_EQ(gpu.launches.size(), 2);
  EXPECT_EQ(built, std::vector<int64_t>{1});
  EXPECT_EQ(launch.kernel->name, "ranvier_loop");
  EXPECT_EQ(launch.stream, gpu.stream());
  EXPECT_FALSE(launch.is_cooperative);
  EXPECT_EQ(launch.shape.shared_bytes, 160'000);
  EXPECT_EQ(std::ranges::count(scratch, 0), std::ssize(scratch));
  const fuse::CudaLaunch& given = parameters.back();
  EXPECT_TRUE(given.steps == 7 && given.reverse == 1 && given.scratch == scratch.data());
  EXPECT_TRUE(std::ranges::equal(buffers, std::span(given.buffers, buffers.size())));
}

TEST_F(CudaLoopLaunch, StateLeavesSharedMemoryThatTheKernelNeedsItself) {
  gpu.static_shared_bytes = 40'000;
  EXPECT_EQ(run(reversal(25'000)).shape.shared_bytes, 0);
  gpu.static_shared_bytes = 20'000;
  EXPECT_EQ(run(reversal(5'000)).shape.shared_bytes, 40'000);
}

TEST_F(CudaLoopLaunch, ALargeLoopIsCooperativeAndFillsTheDevice) {
  device.multiprocessors = 108;
  const RecordingDriver::Launch launch = run(reversal(1 << 20));
  EXPECT_TRUE(launch.is_cooperative);
  EXPECT_EQ(launch.shape.grid[0], 108);
  EXPECT_EQ(built, std::vector<int64_t>{108});
}

TEST_F(CudaLoopLaunch, TheGridShrinksUntilAllItsBlocksFit) {
  device.room = 40;
  EXPECT_EQ(run(reversal(1 << 20)).shape.grid[0], 33);
  EXPECT_EQ(built, (std::vector<int64_t>{132, 66, 33}));
  device.room = 0;
  EXPECT_EQ(run(reversal(1 << 20)).shape.grid[0], 1);
  device = {.can_cooperate = false};
  EXPECT_EQ(run(reversal(1 << 20)).shape.grid[0], 1);
}

TEST_F(CudaLoopLaunch, OccupancyBoundsTheGrid) {
  fuse::Node push{Op::kProduct, DType::kFloat32, 1 << 20, {0, 1}};
  push.product.matrix = {.format = Format::kDense,
                         .rows = 1 << 10,
                         .cols = 1 << 20,
                         .entries = 1 << 30,
                         .weights = {nullptr, DType::kFloat32}};
  push.product.by_row = {{nullptr, DType::kBool}, Reading::kEvents};
  const fuse::Program program{{{Op::kConstant, DType::kFloat32, 1 << 30},
                               {Op::kCarry, DType::kBool, 1 << 10},
                               {Op::kCarry, DType::kFloat32, 1 << 20},
                               push,
                               {Op::kMap, DType::kFloat32, 1 << 20, {3}}},
                              {1, 4}};
  EXPECT_EQ(run(program).shape.grid[0], 4 * 132);
  device.resident_blocks = 3;
  EXPECT_EQ(run(program).shape.grid[0], 3 * 132);
  device.resident_blocks = 0;
  EXPECT_THROW(run(program), Error);
}

TEST_F(CudaLoopLaunch, BuffersBeyondTheParametersGoThroughATable) {
  run(reversal(10, 1100));
  ASSERT_EQ(parameters.size(), 6);
  EXPECT_EQ(gpu.launches[0].kernel->name, "ranvier_table");
  EXPECT_EQ(parameters[0].buffers[101], buffers[1101]);
  EXPECT_EQ(parameters[1].scratch, scratch.data() + fuse::kTableOffset);
  EXPECT_LE(parameters[0].scratch + sizeof(parameters[0].buffers), scratch.data() + scratch.size());
}

TEST_F(CudaLoopLaunch, GroupsOfTrialsAreOnePlainLaunchOnAnyDevice) {
  device = {.multiprocessors = 3, .can_cooperate = false};
  const RecordingDriver::Launch launch = run(trials_of(256, 1000, false));
  EXPECT_EQ(gpu.launches.size(), 2);
  EXPECT_FALSE(launch.is_cooperative);
  EXPECT_EQ(launch.shape.grid[0], 1);
  EXPECT_EQ(launch.shape.grid[2], 128);
  EXPECT_EQ(launch.shape.shared_bytes, 2 * 2 * 4000);
}

TEST_F(CudaLoopLaunch, ASecondKernelAddsUpTheGroupsSums) {
  const RecordingDriver::Launch launch = run(trials_of(64, 1000, true));
  ASSERT_EQ(gpu.launches.size(), 4);
  EXPECT_EQ(gpu.launches[2].shape.grid[2], 64);
  EXPECT_EQ(launch.kernel->name, "ranvier_gather");
  EXPECT_EQ(launch.stream, gpu.stream());
  EXPECT_EQ(launch.shape.grid[0], 4);
  EXPECT_EQ(parameters.back().scratch, scratch.data());
}

TEST(CudaGroups, AreChosenByShapes) {
  const auto groups = [](int64_t trials, int64_t size) {
    return fuse::list_phases(trials_of(trials, size, true)).groups();
  };
  EXPECT_EQ(groups(cuda::detail::kLeastGroups, 4000), cuda::detail::kLeastGroups);
  EXPECT_EQ(groups(cuda::detail::kLeastGroups - 1, 4000), 1);
  EXPECT_EQ(groups(16, 10), 1);
  EXPECT_EQ(groups(16, 1 << 20), 1);
  EXPECT_EQ(groups(1009, 100), 1009);
}

TEST_F(CudaLoopLaunch, AFailedLaunchIsAnError) {
  gpu.failures["cuLaunchCooperativeKernel"] = 1;
  EXPECT_THROW(run(reversal(1 << 20)), Error);
  EXPECT_TRUE(gpu.context_stack.empty());
}

TEST(CudaLoopEmulator, BarriersSurviveTheWrapOfTheirCounterAndDeadlocksShow) {
  uint32_t counter = ~0U - 3;
  int arrived = 0;
  emulate_together(3, 32, 0, 1, [&] {
    for (uint32_t round = 1; round <= 3 && cuda::detail::thread_index() == 0; ++round) {
      ++arrived;
      cuda::detail::arrive_and_wait(&counter, ~0U - 3 + 3 * round);
      EXPECT_GE(arrived, 3 * round);
    }
  });
  uint32_t zero = 0;
  const auto misses_one = [&] {
    fuse::Grid<3, 32> grid({0, 0, reinterpret_cast<char*>(&zero), {}});
    if (cuda::detail::position().block > 0) grid.barrier();
  };
  EXPECT_THROW(emulate_together(3, 32, 0, 1, misses_one), std::logic_error);
}

}  // namespace
}  // namespace ranvier::testing
