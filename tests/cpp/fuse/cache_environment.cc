// Keeps the loops that these tests build out of the user's cache.
#include <gtest/gtest.h>

#include <cstdlib>

#include "toolchain/files.h"

namespace ranvier::fuse {
namespace {

class OwnCache final : public ::testing::Environment {
  void SetUp() override { setenv("RANVIER_CACHE_DIR", cache_.path().c_str(), 1); }

  toolchain::ScratchDirectory cache_{toolchain::temporary_root() + "/ranvier-test-"};
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const auto* const kOwnCache = ::testing::AddGlobalTestEnvironment(new OwnCache);

}  // namespace
}  // namespace ranvier::fuse
