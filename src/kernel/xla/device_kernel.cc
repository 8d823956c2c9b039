// The handler behind python/ranvier/_kernels/languages/device_kernel.py.
#include "capi/status.h"
#include "kernel/lexer.h"
#include "kernel/xla/device_launch.h"
#include "toolchain/hash.h"
#include "xla/call.h"

namespace ranvier::xla {
namespace {

/// The attribute holds the grid's three extents, the block's three, and the shared bytes.
cuda::driver::LaunchShape shape_of(std::span<const int64_t> fields) {
  if (fields.size() != 7) {
    throw InvalidArgument("This program was traced by another version of Ranvier; trace it again.");
  }
  const auto at = [&](size_t index) { return static_cast<uint32_t>(fields[index]); };
  return {{at(0), at(1), at(2)}, {at(3), at(4), at(5)}, at(6)};
}

void run(Call& call) {
  // Never destroyed, since XLA's threads may still be launching when the process exits.
  static auto* const launcher = new DeviceLauncher;
  const DeviceCode code{.digest = call.string("digest"),
                        .language = call.string("language"),
                        .text = call.string("text"),
                        .symbol = call.string("symbol")};
  const int64_t inputs = call.arg_count();
  const auto address = [&](int64_t i) {
    return (i < inputs ? call.arg(i) : call.ret(i - inputs)).data;
  };
  launcher->launch(code, shape_of(call.int64_array("launch")), call.int64_array("parameters"),
                   inputs + call.ret_count(), address, call.stream(), call.string("name"));
}

/// The first GPU's, or without one the newest that NVRTC knows.
int likely_architecture() {
  try {
    const auto devices = cuda::driver::devices();
    if (!devices.empty()) return devices.front().architecture;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there is no driver.
  }
  return toolchain::nvrtc().architectures.back();
}

/// A kernel's name is the first word after `__global__` that opens a parenthesis and is not one of
/// the compiler's own, such as `__launch_bounds__`.
std::vector<std::string> kernel_names(const std::string& source) {
  const std::string text = jit::normalize_source(source);
  const std::vector<jit::Token> tokens = jit::lex(text).tokens;
  std::vector<std::string> names;
  bool pending = false;
  int depth = 0;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const std::string_view word = tokens[i].text;
    if (tokens[i].context != jit::Token::Context::kCode) continue;
    if (word == "__global__") pending = true;
    if (!pending) continue;
    depth += static_cast<int>(word == "(") - static_cast<int>(word == ")");
    if (depth == 0 && tokens[i].is_identifier() && !word.ends_with("__") &&
        tokens[i + 1].text == "(") {
      names.emplace_back(word);
      pending = false;
    }
  }
  return names;
}

}  // namespace

RANVIER_EXPORT XLA_FFI_Error* ranvier_device_kernel(XLA_FFI_CallFrame* frame) {
  return handle(frame, run, Capture::kAllowed);
}

/// Lends the names of the `__global__` functions in `source`.
RANVIER_EXPORT int ranvier_device_kernel_names(const char* source, const char* const** names) {
  return capi::guarded([&] { *names = capi::lend(kernel_names(source)); });
}

/// Compiles `source`, so that its errors appear before it runs. Lends the symbols of the two
/// kernels, and then a hash of the compiled code.
RANVIER_EXPORT int ranvier_device_kernel_symbols(const char* source, const char* first,
                                                 const char* second, const char* const** found) {
  return capi::guarded([&] {
    toolchain::NvrtcOutput output =
        compile_device_source(source, likely_architecture(), {first, second});
    output.symbols.push_back(toolchain::hash_of(output.image));
    *found = capi::lend(std::move(output.symbols));
  });
}

}  // namespace ranvier::xla
