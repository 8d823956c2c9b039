// The launch code against the recording driver, and the emulator's power to find faults.
#include <gtest/gtest.h>

#include "cuda/emulator.h"
#include "cuda/program.h"
#include "cuda/recording_driver.h"
#include "ranvier/cuda_product.h"
#include "ranvier/error.h"
#include "toolchain/cache.h"
#include "toolchain/files.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;
namespace driver = cuda::driver;

/// 3,200 neurons with 80 targets each. No array is ever read.
Product spikes_through_fixed_rows() {
  return {.matrix = {.format = Format::kFixed,
                     .rows = 3200,
                     .cols = 4000,
                     .entries = 256000,
                     .indices = {nullptr, DType::kInt32},
                     .weights = {nullptr, DType::kFloat32},
                     .weight_kind = WeightKind::kShared},
          .by_row = {{nullptr, DType::kBool}, Reading::kEvents}};
}

template <class Body>
std::string failure_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return std::string(error.kind()) + ": " + error.what();
  }
  return "none";
}

class CudaLaunch : public ::testing::Test {
 protected:
  void enqueue_on(int device) {
    enqueue(plan, module, driver::Scope(gpu.stream(device)), gpu.stream(device));
  }

  RecordingDriver gpu{{{90, 132}, {80, 108}, {90, 132}, {.in_use = false}}};
  Plan plan = plan_product(spikes_through_fixed_rows(), nullptr, 132);
  std::vector<int> built;
  driver::Module module{[this](int architecture) {
    built.push_back(architecture);
    return std::to_string(architecture);
  }};
};

TEST_F(CudaLaunch, APushIsTwoKernelsOnTheGivenStream) {
  enqueue_on(1);
  ASSERT_EQ(gpu.launches.size(), 2);
  EXPECT_EQ(gpu.launches[0].kernel->name, "ranvier_begin_product");
  EXPECT_EQ(gpu.launches[1].kernel->name, "ranvier_push_events");
  for (const RecordingDriver::Launch& launch : gpu.launches) {
    EXPECT_EQ(launch.stream, gpu.stream(1));
    EXPECT_EQ(launch.device, 1);
  }
  EXPECT_TRUE(gpu.context_stack.empty());
  EXPECT_EQ(gpu.capture_mode, 1);
}

TEST_F(CudaLaunch, CodeIsBuiltPerArchitectureAndLoadedPerDevice) {
  for (const int device : {0, 1, 2, 0, 1, 2}) enqueue_on(device);
  EXPECT_EQ(built, (std::vector{90, 80}));
  EXPECT_EQ(gpu.modules.size(), 3);
  for (const RecordingDriver::Launch& launch : gpu.launches) {
    EXPECT_STREQ(launch.kernel->module->image, launch.device == 1 ? "80" : "90");
  }
}

TEST_F(CudaLaunch, TheLargestProductsFitTheGrid) {
  Product product = spikes_through_fixed_rows();
  product.groups = 1 << 20;
  plan = plan_product(product, nullptr, 132);
  enqueue_on(0);
  EXPECT_EQ(gpu.launches.back().shape.grid, (std::array<uint32_t, 3>{1, 65535, 1}));

  product.groups = 1;
  product.batch = 1 << 15;
  product.matrix.rows = product.matrix.cols = kMaxNeurons;
  product.matrix.entries = kMaxNeurons << 16;
  check_description(product);
  plan = plan_product(product, nullptr, 132);
  enqueue_on(0);
  EXPECT_EQ(gpu.launches.back().shape.grid[0], 132 * kManyWaves);
}

TEST_F(CudaLaunch, AFailureIsNamedAndCanBeRetried) {
  gpu.failures = {{"cuModuleLoadData", 209}};
  EXPECT_EQ(failure_of([&] { enqueue_on(0); }),
            "KernelLoadError: Loading the code of ranvier_begin_product for sm_90 failed with CUDA "
            "error 209.");
  gpu.failures = {{"cuLaunchKernel", 1}};
  EXPECT_EQ(failure_of([&] { enqueue_on(0); }),
            "KernelExecutionError: Launching ranvier_begin_product with grid (4, 1, 1), block "
            "(256, 1, 1) and 0 bytes of shared memory failed with CUDA_ERROR_INVALID_VALUE.");
  EXPECT_TRUE(gpu.context_stack.empty());
  EXPECT_EQ(gpu.capture_mode, 1);
  gpu.failures.clear();
  enqueue_on(0);
  EXPECT_EQ(gpu.launches.size(), 2);
}

TEST_F(CudaLaunch, StaticSharedMemoryCountsTowardsTheLimits) {
  namespace driver = cuda::driver;
  constexpr uint32_t kKiB = 1024;
  gpu.static_shared_bytes = 20 * kKiB;
  const driver::Scope scope(gpu.stream());
  driver::Module code([](int /*architecture*/) { return "code"; });
  const driver::Function kernel = code.function(scope, "kernel");
  const auto launch = [&](uint32_t bytes) {
    driver::launch(kernel, {.shared_bytes = bytes}, nullptr, gpu.stream(), "kernel");
  };
  launch(28 * kKiB);
  EXPECT_EQ(std::ranges::count(gpu.calls, "cuFuncSetAttribute"), 0);
  launch(28 * kKiB + 1);
  // Another thread may be about to launch with more.
  EXPECT_EQ(gpu.launches.back().kernel->shared_limit, 207 * kKiB);
  launch(207 * kKiB);
  EXPECT_EQ(gpu.launches.size(), 3);
  EXPECT_EQ(failure_of([&] { launch(207 * kKiB + 1); }),
            "KernelExecutionError: Launching kernel failed: 211969 bytes of dynamic shared memory "
            "and the kernel's static shared memory exceed this GPU's 232448 bytes for a block. Ask "
            "for less.");
  EXPECT_EQ(driver::resident_blocks(kernel, {.shared_bytes = 207 * kKiB + 1}), 0);
}

TEST_F(CudaLaunch, BadCallsAreRefusedBeforeAnyLaunch) {
  Product product = spikes_through_fixed_rows();
  std::vector<std::byte> scratch(cuda::scratch_bytes(product));
  EXPECT_TRUE(failure_of([&] {
                cuda::run(product, {scratch.data(), 3}, gpu.stream());
              }).starts_with("InvalidArgument: product: scratch has 3 bytes"));
  EXPECT_TRUE(failure_of([&] {
                cuda::run(product, scratch, nullptr);
              }).starts_with("KernelExecutionError: The stream has no CUDA context"));
  product.batch = 0;
  cuda::run(product, {}, gpu.stream());
  product.matrix.rows = -1;
  EXPECT_THROW(cuda::run(product, scratch, gpu.stream()), InvalidArgument);
  EXPECT_TRUE(gpu.launches.empty());
  gpu.gpus = {{52, 24}};
  EXPECT_TRUE(cuda::unavailable_reason().starts_with("A GPU is sm_52"));
}

class CudaCompilation : public CudaLaunch {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "NVRTC is not built for the sanitizers.";
#endif
    toolchain::set_nvrtc_candidates({RANVIER_WHEEL_NVRTC});
    const std::string reason = cuda::unavailable_reason();
    if (!reason.empty()) GTEST_SKIP() << reason;
    toolchain::set_cache_directory(cache.path());
  }
  void TearDown() override { toolchain::set_cache_directory(""); }

  toolchain::ScratchDirectory cache{::testing::TempDir() + "ranvier-"};
};

TEST_F(CudaCompilation, APreparedProductOnlyLaunches) {
  const Product product = spikes_through_fixed_rows();
  cuda::prepare(product);
  ASSERT_EQ(gpu.modules.size(), 3);
  EXPECT_EQ(std::string_view(gpu.modules[0].image, 4), "\177ELF");
  EXPECT_EQ(toolchain::cache_usage().entries, 2);
  EXPECT_EQ(gpu.retained, 0);

  gpu.calls.clear();
  std::vector<std::byte> scratch(cuda::scratch_bytes(product));
  cuda::run(product, scratch, gpu.stream(1));
  EXPECT_EQ(gpu.launches.size(), 2);
  EXPECT_EQ(std::ranges::count(gpu.calls, "cuModuleLoadData"), 0);
  EXPECT_EQ(std::ranges::count(gpu.calls, "cuModuleGetFunction"), 0);
}

/// The Python tests compile the products.
TEST_F(CudaCompilation, TheOtherKernelsCompile) {
  for (const int architecture : {80, 90}) {
    const EventArray events{nullptr, architecture == 80 ? DType::kBool : DType::kFloat16, 2, 5000,
                            architecture == 80 ? 1 : 3};
    for (const Plan& other :
         {plan_bitpack(events, nullptr, 1), plan_compact(events, nullptr, nullptr, nullptr),
          plan_write_generated(nullptr, WeightKind::kNormal, 2, 9, 9, nullptr, nullptr, 1)}) {
      const toolchain::NvrtcOutput output =
          toolchain::compile_with_nvrtc(program_of(other), architecture);
      EXPECT_NE(output.image.find(other.launches[0].kernel), std::string::npos);
      EXPECT_EQ(output.log, "");
    }
  }
}

TEST_F(CudaCompilation, TheCacheKeepsSymbolsAndErrorsNameTheFile) {
  const toolchain::NvrtcProgram named{
      "named.cu", "template <class T> __global__ void f(T*) {}", {}, {}, {"f<int>", "f<float>"}};
  const toolchain::NvrtcOutput cached = toolchain::cached_nvrtc_build(named, 80);
  EXPECT_EQ(cached.symbols, (std::vector<std::string>{"_Z1fIiEvPT_", "_Z1fIfEvPT_"}));
  EXPECT_EQ(cached.image, toolchain::compile_with_nvrtc(named, 80).image);
  EXPECT_TRUE(failure_of([] {
                toolchain::compile_with_nvrtc({"bad.cu", "oops"}, 80);
              }).starts_with("CompilationError: NVRTC could not compile bad.cu"));
}

/// How many threads fail to see what the thread in the next warp wrote.
int stale_reads(bool has_barrier) {
  int stale = 0;
  emulate(4, 1, 0, [&] {
    auto& cells = shared<std::array<int, kBlock>>();
    cells[thread_index()] = 1;
    if (has_barrier) barrier();
    if (cells[(thread_index() + kWarp) % kBlock] != 1) ++stale;
  });
  return stale;
}

TEST(Emulator, ExposesAMissingOrDivergentBarrier) {
  EXPECT_GT(stale_reads(false), 0);
  const auto leave_one_out = [] {
    if (thread_index() != 7) ballot(true);
  };
  EXPECT_THROW(emulate(1, 1, 0, leave_one_out), std::logic_error);
  EXPECT_EQ(stale_reads(true), 0);
}

}  // namespace
}  // namespace ranvier::testing
