#include "kernel/xla/device_launch.h"

#include <gtest/gtest.h>

#include <vector>

#include "cuda/recording_driver.h"

namespace ranvier::xla {
namespace {

using ranvier::testing::RecordingDriver;
using Words = std::vector<int64_t>;

class DeviceLaunch : public ::testing::Test {
 protected:
  void launch(const DeviceCode& code, const cuda::driver::LaunchShape& shape, const Words& words,
              int device = 0) {
    const auto address = [&](int64_t i) { return &arrays[i]; };
    launcher.launch(code, shape, words, 2, address, driver.stream(device), "kernel 'probe'");
  }

  RecordingDriver driver{{{}, {}}};
  DeviceLauncher launcher;
  std::array<float, 2> arrays{};
  const DeviceCode first{"1", "ptx", "first text", "first"};
  const Words addresses{kAddress, kAddress};
};

TEST_F(DeviceLaunch, PassesShapeStreamAndParametersInOrder) {
  Words received;
  driver.on_launch = [&](const RecordingDriver::Launch&, void** arguments) {
    for (int i = 0; i < 4; ++i) received.push_back(*static_cast<int64_t*>(arguments[i]));
  };
  launch(first, {{2, 3, 4}, {5, 6, 7}, 64}, {0, kAddress, int64_t{1} << 40, kAddress}, 1);

  const auto base = reinterpret_cast<int64_t>(arrays.data());
  EXPECT_EQ(received, (Words{0, base, int64_t{1} << 40, base + 4}));
  const RecordingDriver::Launch& sent = driver.launches.at(0);
  EXPECT_TRUE(sent.shape.grid == (std::array<uint32_t, 3>{2, 3, 4}));
  EXPECT_TRUE(sent.shape.block == (std::array<uint32_t, 3>{5, 6, 7}));
  EXPECT_TRUE(sent.shape.shared_bytes == 64 && sent.stream == driver.stream(1));
  EXPECT_TRUE(driver.context_stack.empty());
}

TEST_F(DeviceLaunch, LoadsEachTextOncePerDevice) {
  launch(first, {}, addresses);
  launch({"2", "ptx", "edited text", "first"}, {}, addresses);
  launch(first, {}, addresses);
  launch(first, {}, addresses, 1);
  EXPECT_TRUE(driver.modules.size() == 3);
  EXPECT_STREQ(driver.launches.at(1).kernel->module->image, "edited text");
  EXPECT_STREQ(driver.launches.at(2).kernel->module->image, "first text");
}

TEST_F(DeviceLaunch, SkipsAnEmptyGridAndRefusesMismatchedParameters) {
  launch(first, {.grid = {4, 0, 1}}, addresses);
  EXPECT_THROW(launch(first, {}, {kAddress, kAddress, kAddress}), InvalidArgument);
  EXPECT_TRUE(driver.calls.empty());
}

TEST_F(DeviceLaunch, NamesTheKernelThatTheDriverRefuses) {
  std::string message;
  try {
    launch(first, {.block = {2048, 1, 1}}, addresses);
  } catch (const Error& error) {
    message = error.what();
  }
  EXPECT_TRUE(message.find("kernel 'probe'") != std::string::npos) << message;
}

}  // namespace
}  // namespace ranvier::xla
