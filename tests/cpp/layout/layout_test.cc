#include <gmock/gmock.h>

#include <sys/mman.h>

#include "cuda/emulator.h"
#include "cuda/recording_driver.h"
#include "layout/cases.h"
#include "layout/engine.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/layout/cuda.h"

namespace {
thread_local int64_t allocations = 0;
}

// NOLINTBEGIN(bugprone-*): counts allocations; the linker sends the engine's calls here.
extern "C" void* __real__Znwm(size_t);         // NOLINT(readability-identifier-naming)
extern "C" void* __wrap__Znwm(size_t bytes) {  // NOLINT(readability-identifier-naming)
  ++allocations;
  return __real__Znwm(bytes);
}
// NOLINTEND(bugprone-*)

namespace ranvier::testing {
namespace {

using namespace layout::detail;
constexpr Element kFloat = Element::kFloat32;

/// The bits of a whole number in any type that can be added. Complex numbers get (n, -n).
Bits encode(Element element, int64_t n) {
  const auto bits = [](const Scalar& scalar) { return Bits{scalar.bits[0]}; };
  const auto real = static_cast<float>(n);
  const auto negated = static_cast<float>(-n);
  if (element == Element::kBool) return n != 0;
  if (element == Element::kComplex64) return bits(real) | bits(negated) << 32;
  if (element == Element::kComplex128) return bits(double{real}) | bits(double{negated}) << 64;
  if (element > Element::kBFloat16) return static_cast<uint64_t>(n);
  return visit_floating(
      element, [&](auto tag) { return bits(convert<typename decltype(tag)::Type>(real)); });
}

/// Compares whole buffers, so that a write between a view's elements shows too.
void check_case(const Stream& stream, uint64_t seed, int64_t budget) {
  Draws draws(seed);
  cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
  const Case c(draws, static_cast<Op>(seed % 11), budget);
  const bool has_backward = c.op != Op::kFill && c.op != Op::kContiguize &&
                            (!c.adds() || c.element <= Element::kComplex128);
  const bool backward = has_backward && draws.one_in(2);
  const Preference preference{draws.one_in(2) ? Stores::kStreaming : Stores::kAutomatic};
  std::vector<Array> xs;
  xs.reserve(c.inputs.size());
  for (const Dims& shape : c.inputs)
    xs.emplace_back(draws, c.element, shape, backward ? Array::kOutput : Array::kInput);
  const bool is_read = backward && !c.adds();
  Array y(draws, c.element, c.result,
          c.op == Op::kContiguize ? Array::kRowMajor
          : is_read               ? Array::kInput
                                  : Array::kOutput);

  std::vector<Array> expected_xs = xs;
  std::vector<int64_t> totals(backward && c.adds() ? xs[0].size : 0);
  for (Array& dx : expected_xs) {
    if (backward) for_each_index(dx.shape, [&](const Dims& index) { dx.set(index, 0); });
  }
  Array expected_y = y;
  for_each_index(c.result, [&](const Dims& index) {
    Dims source = index;
    const int input = c.source_of(source);
    if (!backward) {
      if (c.op == Op::kWriteSlice && input == 0) return;
      expected_y.set(index, input >= 0 ? xs[input].get(source)
                                       : c.value.bits[0] | Bits{c.value.bits[1]} << 64);
    } else if (c.adds()) {
      const int64_t term = c.element == Element::kBool ? draws.one_in(5) : draws.between(-9, 9);
      y.set(index, encode(c.element, term));
      expected_xs[0].set(source, encode(c.element, totals[xs[0].place(source)] += term));
    } else if (input >= 0) {
      expected_xs[input].set(source, y.get(index));
    }
  });
  if (backward) expected_y = y;
  c.run(stream, preference, backward, xs, y);
  bool agrees = y.bytes == expected_y.bytes;
  for (size_t i = 0; i < xs.size(); ++i) agrees &= xs[i].bytes == expected_xs[i].bytes;
  ASSERT_TRUE(agrees) << "seed " << seed << ", operation " << seed % 11 << ", backward "
                      << backward;
}

void check_cases(const Stream& stream, uint64_t first, uint64_t count, int64_t budget) {
  if (const char* times = std::getenv("RANVIER_TEST_SEEDS"))
    count *= std::max(1, std::stoi(times) / 1000);
  for (uint64_t seed = first; seed < first + count && !::testing::Test::HasFailure(); ++seed) {
    check_case(stream, seed, budget);
  }
}

TEST(LayoutOnCpu, SmallProblemsMatchTheDefinition) { check_cases(Stream::cpu(), 0, 2200, 200); }

TEST(LayoutOnCpu, ProblemsOfManyTilesAndTasksMatchTheDefinition) {
  cpu::ThreadPool pool(3);
  check_cases(Stream::cpu(&pool), 1U << 30, 220, 20000);
  check_cases(Stream::cpu(&pool), 1U << 31, 11, 300000);
}

/// A GPU whose kernels are the real ones, under the emulator, on a grid of at most three blocks.
class LayoutOnGpu : public ::testing::Test {
 protected:
  LayoutOnGpu() {
    substitute_cuda_images([](DType /*sums*/) { return std::string("emulated"); });
    driver_.on_launch = [&](const RecordingDriver::Launch& given, void** arguments) {
      const auto& launch = *static_cast<const Launch*>(arguments[0]);
      void (*kernel)(const Launch&) = find_kernel(given.kernel->name, launch.step.sums);
      ++uses_[given.kernel->name];
      teams_ += launch.team_bits > 0;
      emulate(std::min(given.shape.grid[0], 3U), 1, driver_.launches.size(),
              [&] { kernel(launch); });
    };
  }

  static auto find_kernel(const std::string& name, DType sums) -> void (*)(const Launch&) {
    if (sums == DType::kBool) return sum_rows<Flag>;
    if (sums == DType::kUInt8) return sum_rows<uint8_t>;
    if (sums == DType::kUInt16) return sum_rows<uint16_t>;
    if (sums == DType::kUInt32) return sum_rows<uint32_t>;
    if (sums == DType::kUInt64) return sum_rows<uint64_t>;
    if (sums != DType::kNone) {
      return visit_floating(sums, [](auto tag) { return sum_rows<typename decltype(tag)::Type>; });
    }
    if (name == "ranvier_move_halves") return move_halves;
    const bool turns = name.starts_with("ranvier_move_tiles");
    if (name.ends_with("_1")) return turns ? move_tiles<uint8_t> : move_rows<uint8_t>;
    if (name.ends_with("_2")) return turns ? move_tiles<uint16_t> : move_rows<uint16_t>;
    if (name.ends_with("_4")) return turns ? move_tiles<uint32_t> : move_rows<uint32_t>;
    if (name.ends_with("_8")) return turns ? move_tiles<uint64_t> : move_rows<uint64_t>;
    return turns ? move_tiles<Wide> : move_rows<Wide>;
  }

  RecordingDriver driver_;
  Stream stream_ = Stream::cuda(driver_.stream());
  std::map<std::string, int> uses_;
  int teams_ = 0;
};

TEST_F(LayoutOnGpu, EveryKernelMatchesTheDefinition) {
  check_cases(stream_, 0, 660, 300);
  check_cases(stream_, 1U << 30, 660, 8000);
  EXPECT_EQ(uses_.size(), 12);
  EXPECT_GT(teams_, 0);
  EXPECT_TRUE(driver_.context_stack.empty());
}

TEST_F(LayoutOnGpu, SelectLoadsAndRunOnlyLaunches) {
  const auto plan = RepeatBackwardPlan::select(stream_, {{2}, {3}, kFloat});
  const size_t modules = driver_.modules.size();
  EXPECT_EQ(modules, 2);
  const float dy[] = {1, 2, 3, 4, 5, 6};
  float dx[2] = {};
  plan.run(stream_, {{dy, 6, {6}}, {dx, 2, {2}}});
  EXPECT_THAT(dx, ::testing::ElementsAre(9, 12));
  EXPECT_EQ(driver_.modules.size(), modules);
  ASSERT_EQ(driver_.launches.size(), 1);
  EXPECT_EQ(driver_.launches[0].stream, driver_.stream());

  const void* crooked = reinterpret_cast<const char*>(dy) + 1;
  EXPECT_THROW(plan.run(stream_, {{crooked, kFloat, 6, {6}}, {dx, 2, {2}}}), Unsupported);
  EXPECT_THROW(plan.run(Stream::cpu(), {{dy, 6, {6}}, {dx, 2, {2}}}), InvalidProblem);
  driver_.failures["cuLaunchKernel"] = 1;
  EXPECT_THROW(plan.run(stream_, {{dy, 6, {6}}, {dx, 2, {2}}}), Error);
}

/// The buffer is address space only, but for the few pages that are touched.
TEST_F(LayoutOnGpu, OffsetsHave64BitsOnBothBackends) {
  constexpr int64_t kFar = (int64_t{1} << 32) + 5;
  const std::unique_ptr<void, void (*)(void*)> pages(
      mmap(nullptr, 2 * kFar + 2, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
      [](void* address) { munmap(address, 2 * kFar + 2); });
  if (pages.get() == MAP_FAILED) GTEST_SKIP() << "no address space";
  auto* far = static_cast<uint8_t*>(pages.get());
  for (const Stream& stream : {Stream::cpu(), stream_}) {
    const uint8_t x[] = {1, 2, static_cast<uint8_t>(stream.backend)};
    uint8_t y[3] = {};
    WriteSlicePlan::select(stream, {{2 * kFar + 2}, {3}, {{kFar, kFar + 3}}, Element::kUInt8})
        .run(stream, {{far, 2 * kFar + 2, {2 * kFar + 2}}, {x, 3, {3}}});
    EXPECT_EQ(std::memcmp(far + kFar, x, 3), 0);
    far[2 * kFar + 1] = 7;
    FlipPlan::select(stream, {{3}, {true}, Element::kUInt8})
        .run(stream, {{far, 2 * kFar + 2, {3}, {kFar}, 1}, {y, 3, {3}}});
    EXPECT_THAT(y, ::testing::ElementsAre(7, 2, 0));
  }
}

TEST(LayoutPlans, RunWithoutAllocating) {
  std::vector<float> x(10000, 1), y(10404);
  const auto pad = PadPlan::select({}, {PadMode::kReflect, {100, 100}, {1, 1}, {1, 1}, {}, kFloat});
  const auto back =
      PadBackwardPlan::select({}, {PadMode::kReflect, {100, 100}, {1, 1}, {1, 1}, kFloat});
  const TensorMut small(x.data(), 10000, {100, 100}), large(y.data(), 10404, {102, 102});
  const int64_t before = allocations;
  EXPECT_GT(before, 0);
  pad.run({}, Workspace{}, {small, large});
  back.run({}, {large, small});
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(x[101], 4);
  EXPECT_EQ(pad.workspace_size(), 0);
  EXPECT_TRUE(pad.precision_guarantee().bit_exact);
  EXPECT_EQ(back.precision_guarantee().accumulator, Element::kFloat64);
  EXPECT_TRUE(back.sku().op == Op::kPad && back.sku().backward);
}

TEST(LayoutPlans, LongSumsDoNotStall) {
  const Float16 term = Float16::round(0.01F);
  Float16 total{};
  RepeatBackwardPlan::select({}, {{1}, {10000}, Element::kFloat16})
      .run({}, {{&term, 1, {10000}, {0}}, {&total, 1, {1}}});
  EXPECT_EQ(total.widen(), 100);
}

TEST(LayoutPlans, ValuesAreTypedOrConverted) {
  const auto filled = [](Scalar value, Element element) {
    uint64_t word = 0;
    FillPlan::select({}, {1, value, element}).run({}, {{&word, element, 1, {1}}});
    return word;
  };
  EXPECT_EQ(filled(INT64_MAX - 1, Element::kInt64), INT64_MAX - 1);
  EXPECT_EQ(filled(1.0, Element::kFloat16), 0x3c00);
  EXPECT_EQ(filled(1, Element::kComplex64), 0x3f800000);
  EXPECT_EQ(filled(-2, Element::kInt4), 14);
  EXPECT_EQ(filled(3.0F, Element::kUInt8), 3);
  EXPECT_THROW(filled(2.5, Element::kInt32), InvalidProblem);
  EXPECT_THROW(filled(1e30, Element::kFloat16), InvalidProblem);
  EXPECT_THROW(filled(8, Element::kInt4), InvalidProblem);
  EXPECT_THROW(filled(1, Element::kFloat8E4M3), InvalidProblem);
}

template <class Plan>
std::string refusal(const typename Plan::Descriptor& descriptor,
                    const typename Plan::Args* args = nullptr) {
  try {
    const Plan plan = Plan::select({}, descriptor);
    if (args != nullptr) plan.run({}, *args);
    return "accepted";
  } catch (const Overlap& error) {
    return std::string("Overlap ") + error.what();
  } catch (const InvalidProblem& error) {
    return std::string("Invalid ") + error.what();
  } catch (const Unsupported& error) {
    return std::string("Unsupported ") + error.what();
  } catch (const BufferTooSmall& error) {
    return "Small " + std::to_string(error.needed) + " " + std::to_string(error.got);
  }
}

void expect_starts(std::initializer_list<std::pair<std::string, const char*>> pairs) {
  for (const auto& [text, start] : pairs) EXPECT_THAT(text, ::testing::StartsWith(start));
}

TEST(LayoutErrors, BadDescriptors) {
  constexpr auto kEdge = PadMode::kReplicate;
  const Dims nine{1, 1, 1, 1, 1, 1, 1, 1, 1};
  const int64_t many[40] = {};
  expect_starts({
      {refusal<FlipPlan>({{2, -1}, {0, 0}, kFloat}),
       "Invalid Flip: the shape (2, -1) has a negative"},
      {refusal<FlipPlan>({{2, 2}, {1}, kFloat}), "Invalid Flip: flip_axes has 1 entries"},
      {refusal<FlipPlan>({{2, 2}, {0, 2}, kFloat}), "Invalid Flip: flip_axes is (0, 2)"},
      {refusal<FlipPlan>({nine, nine, kFloat}), "Unsupported Flip: the rank is 9"},
      {refusal<FlipPlan>({{many, 40}, {many, 40}, kFloat}), "Unsupported Flip: the rank is 40"},
      {refusal<FlipPlan>({{2}, {1}}), "Unsupported Flip: the descriptor's element"},
      {refusal<PadPlan>({kEdge, {2}, {-1}, {0}, {}, kFloat}), "Invalid Pad: pad_low is (-1)"},
      {refusal<PadPlan>({kEdge, {0}, {1}, {0}, {}, kFloat}), "Invalid Pad: axis 0 of (0) is empty"},
      {refusal<PadPlan>({kEdge, {2}, {INT64_MAX}, {9}, {}, kFloat}), "Unsupported Pad: the shape"},
      {refusal<PermutePlan>({{2, 3}, {1, 1}, kFloat}), "Invalid Permute: dims is (1, 1)"},
      {refusal<RepeatPlan>({{2}, {0}, kFloat}), "Invalid Repeat: repeats is (0)"},
      {refusal<RepeatPlan>({{4}, {INT64_MAX}, kFloat}), "Unsupported Repeat: the shape"},
      {refusal<RepeatBackwardPlan>({{4}, {2}, Element::kInt4}),
       "Unsupported RepeatBackward: cannot"},
      {refusal<TrilPlan>({{4}, 0, kFloat}), "Invalid Tril: the shape is (4)"},
      {refusal<ConcatPlan>({{2, 3}, {2, 4}, 0, kFloat}), "Invalid Concat: the shapes (2, 3) and"},
      {refusal<ConcatPlan>({{2}, {2}, 1, kFloat}), "Invalid Concat: concat_dim is 1"},
      {refusal<ConcatManyPlan>({{}, 0, kFloat}), "Invalid Concat: there must be"},
      {refusal<ConcatBackwardPlan>({{2}, 0, 3, kFloat}), "Invalid Concat: split_offset is 3"},
      {refusal<WriteSlicePlan>({{4}, {2}, {{3, 5}}, kFloat}), "Invalid WriteSlice: the range of"},
      {refusal<WriteSlicePlan>({{4}, {2}, {{0, 3}}, kFloat}),
       "Invalid WriteSlice: the ranges span"},
  });
  EXPECT_TRUE(
      (PadDescriptor{kEdge, {2, 3}, {1, 0}, {1, 4}, {}, kFloat}.output_shape() == Dims{4, 7}));
}

TEST(LayoutErrors, BadViewsAreRefusedBeforeAnyWrite) {
  float memory[12] = {1, 2, 3, 4, 5, 6};
  float* const x = memory;
  float* const y = memory + 6;
  const Dims shape{2, 3};
  const TensorMut in(x, 6, shape), out(y, 6, shape), row(y, 3, {1, 3});
  const auto roll = [&](const UnaryArgs& args) {
    return refusal<RollPlan>({shape, {1, 1}, kFloat}, &args);
  };
  const ContiguizeArgs plain{in, out}, strided{in, {y, 6, shape, {1, 2}}};
  const ConcatBackwardArgs twice{in, row, row}, late{in, row, {y + 3, 2, {1, 3}}};
  expect_starts({
      {roll({{x, 6, shape, {4, 1}}, out}), "Small 7 6"},
      {roll({in, {y, 5, shape}}), "Small 6 5"},
      {roll({in, {static_cast<float*>(nullptr), 6, shape}}), "Small 6 0"},
      {roll({{x, 6, shape, {INT64_MAX, INT64_MAX}}, out}), "Small 9223372036854775807 6"},
      {roll({{x, 6, shape, {3, -1}}, out}), "Invalid Roll: input 0 reaches before"},
      {roll({{x, 6, {3, 2}}, out}), "Invalid Roll: input 0 has the shape (3, 2)"},
      {roll({{x, Element::kInt32, 6, shape}, out}),
       "Unsupported Roll: the element type of input 0"},
      {roll({in, {y - 1, 6, shape}}), "Overlap Roll: output 0 overlaps input 0"},
      {roll({in, {y, 6, shape, {0, 1}}}), "Overlap Roll: output 0 overlaps itself"},
      {roll({in, {y, 6, shape, {2, 1}}}), "Overlap Roll: output 0 overlaps itself"},
      {refusal<ContiguizePlan>({shape, {3, 1}, 1, kFloat}, &plain), "Small 7 6"},
      {refusal<ContiguizePlan>({shape, {3, 1}, 0, kFloat}, &strided),
       "Invalid Contiguize: the dest"},
      {refusal<ConcatBackwardPlan>({shape, 0, 1, kFloat}, &twice),
       "Overlap ConcatBackward: output 1"},
      {refusal<ConcatBackwardPlan>({shape, 0, 1, kFloat}, &late), "Small 3 2"},
  });
  RollPlan::select({}, {shape, {1, 1}, kFloat}).can_implement({in, out});
  EXPECT_THAT(memory, ::testing::ElementsAre(1, 2, 3, 4, 5, 6, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(roll({{x, 3, shape, {0, 1}}, out}), "accepted");  // A compact broadcast.
  EXPECT_THAT(memory, ::testing::ElementsAre(1, 2, 3, 4, 5, 6, 3, 1, 2, 3, 1, 2));
}

TEST(LayoutErrors, ViewsOfOneBufferAreAcceptedOnlyIfTheyShareNoElement) {
  Draws draws(1);
  float memory[400] = {};
  const Dims shape{2, 3};
  const auto plan = FlipPlan::select({}, {shape, {true, false}, kFloat});
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    // One stride is often shared, as it is between the parts of an array.
    const int64_t stride = draws.between(-12, 12);
    const auto view = [&] {
      const int64_t start = draws.between(0, 5);
      const Dims strides{draws.one_in(4) ? draws.between(-12, 12) : stride, draws.between(-4, 4)};
      return TensorMut(memory + start, 400 - start, shape, strides, draws.between(100, 110));
    };
    const TensorMut x = view(), y = view();
    try {
      plan.can_implement({x, y});
    } catch (const Overlap&) {
      continue;
    }
    ++accepted;
    const auto address = [](const TensorMut& v, const Dims& i) {
      return static_cast<float*>(v.data) + v.offset + i[0] * v.stride[0] + i[1] * v.stride[1];
    };
    for_each_index(shape, [&](const Dims& i) {
      for_each_index(shape, [&](const Dims& j) { EXPECT_NE(address(x, i), address(y, j)); });
    });
  }
  EXPECT_GT(accepted, 200);
}

TEST(LayoutPlans, CopyBetweenTheColumnsOfOneMatrix) {
  float m[] = {1, 2, 0, 0, 3, 4, 0, 0};
  const auto plan = FlipPlan::select({}, {{2, 2}, {false, true}, kFloat});
  plan.run({}, {{m, 8, {2, 2}, {4, 1}}, {m + 2, 6, {2, 2}, {4, 1}}});
  EXPECT_THAT(m, ::testing::ElementsAre(1, 2, 2, 1, 3, 4, 4, 3));
  plan.run({}, {{m, 8, {2, 2}, {4, 2}}, {m, 8, {2, 2}, {-4, 2}, 5}});
  EXPECT_THAT(m, ::testing::ElementsAre(1, 4, 2, 3, 3, 2, 4, 1));
  EXPECT_THROW(plan.run({}, {{m, 8, {2, 2}, {4, 1}}, {m + 1, 7, {2, 2}, {4, 1}}}), Overlap);
  void* crooked = reinterpret_cast<char*>(m) + 6;
  EXPECT_THROW(plan.run({}, {{m, 8, {2, 2}, {4, 1}}, {crooked, kFloat, 6, {2, 2}, {4, 1}}}),
               Overlap);
}

}  // namespace
}  // namespace ranvier::testing
