// The typed templates, and the element types under them.
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "ranvier/cpu/products.h"

namespace ranvier {
namespace {

// [[1, 0, 2 + 3], [0, 0, 0], [4, 5, 0]], with a repeated target and an unsorted row.
constexpr int32_t kIndices[] = {2, 0, 2, 0, 1};
constexpr int64_t kIndptr[] = {0, 3, 3, 5};
constexpr float kWeights[] = {2, 1, 3, 4, 5};
constexpr CompressedRows<int32_t, int64_t> kMatrix{3, 3, 5, kIndices, kIndptr};

TEST(Templates, PushPullAndPerSynapseOfOneMatrix) {
  cpu::Context context;
  const bool spikes[] = {true, true, false};
  const float x[] = {1, 10, 100};
  std::array<float, 3> y{};
  const SynapseWeights<float> weights{kWeights};
  cpu::push(kMatrix, weights, events(spikes, {3}), output(y.data(), {3}), context);
  EXPECT_EQ(y, (std::array<float, 3>{1, 0, 5}));
  cpu::pull(kMatrix, weights, values(x, {3}), output(y.data(), {3}), context);
  EXPECT_EQ(y, (std::array<float, 3>{501, 0, 54}));
  std::array<float, 5> gradient{};
  cpu::per_synapse(kMatrix, events(spikes, {3}), values(x, {3}), gradient.data(), context);
  EXPECT_EQ(gradient, (std::array<float, 5>{100, 1, 100, 0, 0}));
  EXPECT_THROW(cpu::pull(kMatrix, weights, values(x, {2}), output(y.data(), {3}), context),
               InvalidArgument);
}

TEST(Halves, EveryValueSurvivesARoundTripAndTiesGoToEven) {
  for (uint32_t bits = 0; bits < 0x7bff; ++bits) {
    const float value = Float16{static_cast<uint16_t>(bits)}.widen();
    const int exponent = static_cast<int>(bits >> 10);
    const auto mantissa = static_cast<float>((bits & 0x3ffU) + (exponent > 0 ? 1024 : 0));
    ASSERT_EQ(value, std::ldexp(mantissa, std::max(exponent, 1) - 25));
    ASSERT_EQ(Float16::round(-value).bits, bits | 0x8000U);
    const float tie = (value + Float16{static_cast<uint16_t>(bits + 1)}.widen()) / 2;
    ASSERT_EQ(Float16::round(tie).bits, bits + bits % 2);
    ASSERT_EQ(BFloat16::round(bit_cast<float>(bits << 16 | 0x8000U)).bits, bits + bits % 2);
  }
  EXPECT_TRUE(std::isinf(Float16::round(65520).widen()));
  EXPECT_TRUE(std::isnan(Float16::round(NAN).widen()));
  EXPECT_TRUE(std::isnan(BFloat16::round(NAN).widen()));
}

}  // namespace
}  // namespace ranvier
