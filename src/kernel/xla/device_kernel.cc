// The handler behind python/ranvier/_kernels/languages/device_kernel.py, and the look
// that cuda_source.py takes at a kernel before it runs.
#include "capi/status.h"
#include "kernel/lexer.h"
#include "kernel/xla/device_launch.h"
#include "toolchain/hash.h"
#include "toolchain/text.h"
#include "xla/call.h"

namespace ranvier::xla {
namespace {

/// The attribute holds the grid's three extents, the block's three, and the shared bytes.
cuda::driver::LaunchShape shape_of(std::span<const int64_t> fields) {
  if (fields.size() != 7) {
    refuse_other_version();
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

/// Follows the user's source. The symbol of `report` spells out which parameters point to `const`,
/// and `takes` tells whether they fit the arrays. A type's code is its size, plus 16 for floating
/// point. Pointers to other types, such as `void`, `__half` or `float4`, state that the kernel
/// reads the memory in its own way, and fit any array.
constexpr std::string_view kParameterChecks = R"(
#line 1 "parameter_check"
namespace ranvier_check {
template <class T> constexpr bool is_const = false;
template <class T> constexpr bool is_const<const T*> = true;
template <bool... Each> struct Flags {};
template <class... Ps> Flags<is_const<Ps>...> flags_of(void (*)(Ps...));
template <class> __global__ void report() {}

template <class T, class U> constexpr int size_if = 0;
template <class T> constexpr int size_if<T, T> = sizeof(T);
template <class T, class... Ts> constexpr int size_among = (size_if<T, Ts> + ...);
template <class T> constexpr int code = size_among<T, float, double>
    ? size_among<T, float, double> + 16
    : size_among<T, bool, char, signed char, short, int, long, long long, unsigned char,
                 unsigned short, unsigned, unsigned long, unsigned long long>;
template <class T> constexpr int code<const T> = code<T>;
template <class T> __device__ constexpr bool fits(T**, int c) { return !code<T> || code<T> == c; }
template <class T> __device__ constexpr bool fits(T*, int) { return false; }
template <int... Arrays, class... Ps> __device__ constexpr bool takes(void (*)(Ps...)) {
  if constexpr (sizeof...(Ps) != sizeof...(Arrays)) return false;
  else return (fits(static_cast<Ps*>(nullptr), Arrays) && ...);
}
}
)";

}  // namespace

RANVIER_EXPORT XLA_FFI_Error* ranvier_device_kernel(XLA_FFI_CallFrame* frame) {
  return handle(frame, run, Capture::kAllowed);
}

/// Lends the names of the `__global__` functions in `source`.
RANVIER_EXPORT int ranvier_device_kernel_names(const char* source, const char* const** names) {
  return capi::guarded([&] { *names = capi::lend(kernel_names(source)); });
}

/// Compiles `source`, so that its errors appear before it runs. Unless `codes` is empty, the
/// parameters of `kernel` must fit that list of the arrays' codes. Lends the symbols of the kernel
/// and of its `report`, and then a hash of the compiled code.
RANVIER_EXPORT int ranvier_inspect_device_kernel(const char* source, const char* kernel,
                                                 const char* codes, const char* const** found) {
  using toolchain::cat;
  return capi::guarded([&] {
    std::string text = cat({source, "\n", kParameterChecks});
    if (*codes != 0) {
      text += cat({"static_assert(ranvier_check::takes<", codes, ">(static_cast<decltype(&", kernel,
                   ")>(nullptr)),\n\"ranvier_parameters_mismatch\");\n"});
    }
    const std::string report =
        cat({"ranvier_check::report<decltype(ranvier_check::flags_of(&", kernel, "))>"});
    toolchain::NvrtcOutput output =
        compile_device_source(text, likely_architecture(), {kernel, report});
    output.symbols.push_back(toolchain::hash_of(output.image));
    *found = capi::lend(std::move(output.symbols));
  });
}

}  // namespace ranvier::xla
