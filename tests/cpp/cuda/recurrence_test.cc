// The recurrences: on the CPU against their definitions, and on the emulated GPU against the CPU.
#include "pararnn/recurrence.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cuda/emulator.h"
#include "cuda/recording_driver.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/pararnn/cuda_cells.h"
#include "ranvier/pararnn/cuda_scan.h"

namespace ranvier::testing {
namespace {

using namespace rnn::detail;
using Doubles = std::vector<double>;

Doubles drawn(int64_t count, double scale) {
  std::minstd_rand random(count);
  Doubles values(count);
  for (double& value : values) value = std::uniform_real_distribution(-scale, scale)(random);
  return values;
}

/// The largest difference, or NaN.
template <class T>
double gap(const std::vector<T>& a, const Doubles& b) {
  double most = 0;
  for (size_t i = 0; i < b.size() && !std::isnan(most); ++i) {
    if (const double size = std::abs(a[i] - b[i]); !(size <= most)) most = size;
  }
  return most;
}

/// Sends `start(module, stream)` through the recording driver to `kernel`, on at most three blocks.
/// Returns the number of launches.
template <class Launch, class Start>
size_t emulated(void (*kernel)(const Launch&), const Start& start) {
  RecordingDriver driver;
  driver.on_launch = [&](const RecordingDriver::Launch& launch, void** arguments) {
    emulate(std::min(launch.shape.grid[0], 3U), 1, driver.calls.size(),
            [&] { kernel(*static_cast<const Launch*>(arguments[0])); });
  };
  cuda::driver::Module module([](int /*architecture*/) { return "emulated"; });
  start(module, driver.stream());
  return driver.launches.size();
}

void check_scan(Scan scan, size_t launches) {
  const int64_t size = scan.size;
  const int64_t row = scan.blocks * size;
  const Doubles offsets = drawn(scan.batch * scan.steps * row, 1);
  // Near the identity, so that a value outlives its window and its chunk.
  Doubles matrices = drawn(std::ssize(offsets) * size, 0.01 / static_cast<double>(size));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) matrices[i * size + i % size] += 0.999;
  std::fill_n(matrices.begin(), row * size, NAN);
  for (const bool is_adjoint : {false, true}) {
    Doubles expected = offsets;
    for (int64_t n = 0; n < std::ssize(offsets); ++n) {
      const int64_t i = is_adjoint ? std::ssize(offsets) - 1 - n : n;
      const int64_t block = i / size * size + (is_adjoint ? row : -row);
      for (int64_t j = 0; j < size && n / row % scan.steps > 0; ++j) {
        const int64_t entry = is_adjoint ? (block + j) * size + i % size : i * size + j;
        expected[i] += matrices[entry] * expected[block + j];
      }
    }
    Doubles on_cpu(offsets.size(), NAN), on_gpu = on_cpu, scratch(scratch_elements(scan), NAN);
    scan.is_adjoint = is_adjoint;
    scan.matrices = matrices.data();
    scan.offsets = offsets.data();
    scan.results = on_cpu.data();
    run_on_cpu(scan, true, nullptr);
    scan.results = on_gpu.data();
    const auto kernel = size == 1   ? scan_narrow<double, 1>
                        : size == 2 ? scan_narrow<double, 2>
                                    : scan_wide<double>;
    const size_t count = emulated(kernel, [&](auto& module, void* stream) {
      enqueue(scan, true, scratch.data(), module, stream);
    });
    EXPECT_TRUE(count == launches && gap(on_cpu, expected) < 1e-10 && gap(on_gpu, expected) < 1e-10)
        << scan.steps << " steps of size " << size << (is_adjoint ? ", adjoint" : "");
  }
}

TEST(Recurrence, ScansMatchTheirDefinition) {
  check_scan({2, 1, 3, 1}, 1);
  check_scan({1, 1030, 1, 1}, 1);
  check_scan({2, 131, 9, 2}, 1);
  check_scan({1, 4099, 5, 1}, 3);
  check_scan({2, 35, 2, 5}, 3);
  check_scan({1, 3, 1, 33}, 1);
}

TEST(Recurrence, JacobiansWhoseProductOverflowsLeaveZerosAlone) {
  for (const int64_t size : {1, 5}) {
    Scan scan{1, 40, 1, size};
    const Doubles matrices(scan.steps * size * size, 1e100);
    Doubles offsets(scan.steps * size), results(offsets.size(), NAN);
    Doubles scratch(scratch_elements(scan), NAN);
    offsets.back() = 1;
    scan.matrices = matrices.data();
    scan.offsets = offsets.data();
    scan.results = results.data();
    emulated(
        size == 1 ? scan_narrow<double, 1> : scan_wide<double>,
        [&](auto& module, void* stream) { enqueue(scan, true, scratch.data(), module, stream); });
    EXPECT_EQ(gap(results, offsets), 0) << "size " << size;
  }
}

/// Both passes of a cell. All that they write lies in one array.
template <class T>
struct Passes {
  Pass pass;
  std::vector<T> weights, initial, inputs, cotangent, results, errors;

  explicit Passes(const Pass& description) : pass(description) {
    const int64_t row = pass.batch * pass.channels();
    const int64_t states = pass.is_lstm ? 2 : 1;
    const auto fill = [](std::vector<T>& array, int64_t count, double scale) {
      for (const double value : drawn(count, scale)) array.push_back(static_cast<T>(value));
      return array.data();
    };
    pass.weights = fill(weights, row * (4 + 2 * states), 0.5);
    pass.initial = fill(initial, row * states, 1);
    pass.inputs = fill(inputs, row * pass.steps * kInputs, 1);
    pass.d_states[states - 1] = fill(cotangent, row * pass.steps, 1);
    pass.errors = fill(errors, row, 1);
    results.resize(weights.size() + initial.size() * (1 + 2 * pass.steps) + inputs.size(), NAN);
    T* next = results.data();
    const auto take = [&](size_t count) { return std::exchange(next, next + count); };
    pass.d_weights = take(weights.size());
    pass.d_initial = take(initial.size());
    pass.d_inputs = take(inputs.size());
    for (int k = 0; k < states; ++k) {
      pass.states[k] = take(cotangent.size());
      pass.adjoints[k] = take(cotangent.size());
    }
  }

  /// The backward pass overwrites its inputs, as it does under XLA.
  template <class Run>
  const std::vector<T>& after(const Run& run) {
    run(pass);
    std::copy(inputs.begin(), inputs.end(), static_cast<T*>(pass.d_inputs));
    Pass backward = pass;
    backward.is_backward = true;
    backward.inputs = pass.d_inputs;
    run(backward);
    return results;
  }
};

void run_on_gpu(const Pass& pass) {
  const auto kernel = [](const PassLaunch& launch) {
    const auto run = launch.pass.is_lstm ? run_pass<double, LstmStep> : run_pass<double, GruStep>;
    run(launch, launch.pass.gates, launch.pass.is_backward);
  };
  emulated<PassLaunch>(kernel, [&](auto& module, void* stream) { enqueue(pass, module, stream); });
}

Pass pass_of(bool is_lstm, int64_t batch, int64_t steps, int64_t heads, int64_t width) {
  // Sigmoid, half a sigmoid, tanh and ELU.
  Pass pass{batch, steps, heads, width, is_lstm, false, 0x06070908};
  pass.most_iterations = 20;
  pass.stops_early = pass.is_checked = true;
  pass.relaxation = 1;
  pass.tolerance = 1e-7;
  return pass;
}

Doubles exact(const Pass& pass) {
  return Passes<double>(pass).after([](const Pass& p) { run_on_cpu(p, true, nullptr); });
}

TEST(Recurrence, TheGpuSolvesWhatTheCpuSweeps) {
  for (const Pass& pass : {pass_of(false, 2, 1, 1, 1), pass_of(false, 2, 131, 2, 3),
                           pass_of(true, 1, 131, 3, 3), pass_of(true, 1, 6, 1, 2)}) {
    Passes<double> gpu(pass);
    EXPECT_LT(gap(gpu.after(run_on_gpu), exact(pass)), 1e-11) << pass.steps << " steps";
    EXPECT_LT(gap(gpu.errors, Doubles(gpu.errors.size())), pass.tolerance);
  }
}

TEST(Recurrence, TheGpuHonoursNewtonsSettingsAndMeasuresItsError) {
  const auto error_after = [](int64_t iterations, double relaxation, double first_input = 0) {
    Passes<double> gpu(pass_of(false, 1, 9, 1, 1));
    gpu.pass.most_iterations = iterations;
    gpu.pass.stops_early = false;
    gpu.pass.relaxation = relaxation;
    gpu.inputs[0] = first_input;
    run_on_gpu(gpu.pass);
    return gpu.errors[0];
  };
  EXPECT_GT(error_after(1, 1), 1e-5);
  EXPECT_LT(error_after(3, 1), 1e-9);
  EXPECT_NEAR(error_after(4, 0.5) / error_after(3, 0.5), 0.5, 0.05);
  EXPECT_EQ(error_after(2, 1, NAN), INFINITY);
}

TEST(Recurrence, TheGpuJudgesSmallStatesBesideAnOutlier) {
  // The update gate is open and the new state passes an ELU, so one large input is one outlier.
  Pass pass = pass_of(false, 1, 61, 1, 1);
  pass.gates = 0x060808;
  pass.tolerance = 1e-4;
  for (const int64_t iterations : {20, 1}) {
    pass.most_iterations = iterations;
    pass.stops_early = iterations > 1;
    Passes<double> gpu(pass), cpu(pass);
    for (Passes<double>* each : {&gpu, &cpu}) {
      each->weights = {3, 0, -1, 0, 0, -0.9};
      each->pass.weights = each->weights.data();
      each->inputs.back() = 1e9;
    }
    run_on_gpu(gpu.pass);
    run_on_cpu(cpu.pass, true, nullptr);
    const auto* states = static_cast<const double*>(gpu.pass.states[0]);
    const auto* expected = static_cast<const double*>(cpu.pass.states[0]);
    EXPECT_LT(gap(Doubles(states, states + 60), Doubles(expected, expected + 60)), 1e-5);
    EXPECT_LT(gpu.errors[0], pass.tolerance);
  }
}

TEST(Recurrence, AProjectionThatCopiesChangesNothing) {
  for (const cpu::Isa isa : {cpu::Isa::kBaseline, cpu::Isa::kAvx2, cpu::Isa::kAvx512}) {
    cpu::limit_isa(isa);
    constexpr int64_t kWidth = 22, kSize = kInputs * kWidth;
    const Pass pass = pass_of(true, 1, 49, 1, kWidth);
    std::vector<float> identity(kSize * kSize), d_matrix(identity.size(), NAN);
    for (int64_t i = 0; i < kSize; ++i) identity[i * kSize + i] = 1;
    Passes<float> run(pass);
    run.after([&](const Pass& p) {
      run_on_cpu(p, Projection{kSize, identity.data(), d_matrix.data()}, nullptr);
    });
    Doubles expected(identity.size());
    for (int64_t i = 0; i < pass.steps * kSize * kSize; ++i) {
      const int64_t output = i / (kSize * kSize) * kSize + i % kSize;
      expected[i % (kSize * kSize)] +=
          run.inputs[i / kSize] * static_cast<float*>(run.pass.d_inputs)[output];
    }
    EXPECT_TRUE(gap(run.results, exact(pass)) < 1e-5 && gap(d_matrix, expected) < 1e-5);
  }
}

TEST(Recurrence, EveryInstructionSetAgreesAndThreadsChangeNothing) {
  cpu::ThreadPool pool(3);
  for (const bool is_lstm : {false, true}) {
    const Pass pass = pass_of(is_lstm, 2, 13, 2, 161);
    for (const cpu::Isa isa : {cpu::Isa::kBaseline, cpu::Isa::kAvx2, cpu::Isa::kAvx512}) {
      cpu::limit_isa(isa);
      const auto on = [&](cpu::Executor* executor) {
        return Passes<float>(pass).after([&](const Pass& p) { run_on_cpu(p, false, executor); });
      };
      EXPECT_LT(gap(on(nullptr), exact(pass)), 1e-5);
      EXPECT_TRUE(on(nullptr) == on(&pool));
    }
  }
}

}  // namespace
}  // namespace ranvier::testing
