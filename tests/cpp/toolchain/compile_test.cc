// Compiling generated source from a C++ program, which has set nothing up.
#include "toolchain/compile.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "ranvier/error.h"
#include "ranvier/include_directory.h"
#include "toolchain/files.h"

namespace ranvier::toolchain {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Sets a variable of the environment for its lifetime.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name), before_(environment(name)) {
    setenv(name, value.c_str(), 1);
  }
  ~Variable() { before_.empty() ? unsetenv(name_) : setenv(name_, before_.c_str(), 1); }

 private:
  const char* name_;
  std::string before_;
};

class Compile : public ::testing::Test {
 protected:
  static void* find(const char* symbol) {
    const char* source = R"(
        #include "ranvier/core/dtype.h"
        extern "C" [[gnu::visibility("default")]] long answer() {
          return FACTOR * ranvier::size_of(ranvier::DType::kFloat16);
        })";
    return compile_and_find({"answer", source, {"-DFACTOR=21"}, default_include_directory()},
                            symbol);
  }

  ScratchDirectory scratch_{temporary_root() + "/ranvier-test-"};
  Variable cache_{"RANVIER_CACHE_DIR", scratch_.path()};
};

TEST_F(Compile, FindsTheHeadersAndLoadsEqualSourceOnce) {
  void* address = find("answer");
  EXPECT_EQ(reinterpret_cast<long (*)()>(address)(), 42);
  EXPECT_EQ(find("answer"), address);
  EXPECT_THAT([] { find("question"); }, ThrowsMessage<Error>(HasSubstr("no symbol 'question'")));
}

TEST_F(Compile, TheEnvironmentOverridesThePlaceOfTheHeaders) {
  const Variable elsewhere("RANVIER_INCLUDE_DIR", scratch_.path());
  EXPECT_THAT([] { find("answer"); }, ThrowsMessage<Error>(HasSubstr("set RANVIER_INCLUDE_DIR")));
}

TEST_F(Compile, AMissingCompilerIsNamedWithItsRemedy) {
  const Variable compiler("CXX", "");
  const Variable conda("CONDA_PREFIX", "");
  const Variable path("PATH", scratch_.path());
  EXPECT_THAT([] { find("answer"); }, ThrowsMessage<Error>(HasSubstr("apt install g++")));
}

}  // namespace
}  // namespace ranvier::toolchain
