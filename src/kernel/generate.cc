#include "kernel/generate.h"

#include "ranvier/kernel/abi.h"
#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

using Role = Parameter::Role;
using Context = Token::Context;

struct Provider {
  const char* header;
  const char* names;
};

// Names that are also global. <stdlib.h>, unlike <cstdlib>, keeps abs(-0.5) from truncating.
constexpr Provider kCHeaders[] = {
    {"cassert", "assert"},
    {"cfloat", "FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON"},
    {"climits", "INT_MAX INT_MIN UINT_MAX LONG_MAX LLONG_MAX CHAR_BIT"},
    {"cmath",
     "exp expf exp2 expm1 log logf log2 log10 log1p pow powf sqrt sqrtf sin sinf cos cosf tan tanh "
     "tanhf atan2 erf fabs fabsf fmax fmaxf fmin fminf fmod fma floor floorf ceil ceilf round "
     "roundf isnan isinf isfinite copysign INFINITY NAN M_PI"},
    {"cstdio", "printf fprintf snprintf puts fflush stderr stdout"},
    {"cstring", "memcpy memmove memset memcmp strlen strcmp"},
    {"stdlib.h", "abs labs llabs malloc calloc free rand srand qsort getenv"},
};

constexpr Provider kCppHeaders[] = {
    {"algorithm", "min max clamp sort fill fill_n copy copy_n transform max_element min_element"},
    {"array", "array"},
    {"atomic", "atomic"},
    {"complex", "complex"},
    {"functional", "function"},
    {"iostream", "cout cerr endl"},
    {"limits", "numeric_limits"},
    {"memory", "unique_ptr make_unique shared_ptr make_shared"},
    {"mutex", "mutex lock_guard scoped_lock"},
    {"numeric", "accumulate iota inner_product partial_sum"},
    {"optional", "optional nullopt"},
    {"sstream", "ostringstream stringstream"},
    {"stdexcept", "runtime_error logic_error invalid_argument out_of_range domain_error"},
    {"string", "string to_string"},
    {"string_view", "string_view"},
    {"tuple", "tuple tie"},
    {"unordered_map", "unordered_map"},
    {"utility", "pair swap move forward"},
    {"variant", "variant"},
    {"vector", "vector"},
};

constexpr const char* kOtherHeaders = "chrono cinttypes iterator map set type_traits unordered_set";

constexpr const char* kHarmlessHeaders =
    "assert.h math.h stddef.h stdint.h stdio.h stdlib.h string.h cuda.h cuda_runtime.h cuda_fp16.h "
    "cuda_bf16.h cuda_common.h curand_common.h";

bool names_a_half(std::string_view name) {
  return contains(name, "half") || contains(name, "bfloat16") || name.ends_with("_AND_HALF");
}

bool mentions(const Lexed& lexed, std::string_view names, bool needs_std) {
  const std::vector<Token>& tokens = lexed.tokens;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (needs_std && (i < 2 || tokens[i - 1].text != "::" || tokens[i - 2].text != "std")) continue;
    if (tokens[i].is_identifier() && is_one_of(tokens[i].text, names)) return true;
  }
  return false;
}

std::string_view header_name(const Token& token) {
  return token.kind == Token::Kind::kHeaderName ? token.text.substr(1, token.text.size() - 2) : "";
}

std::string line_directive(const std::string& file, int line) {
  return cat({"#line ", std::to_string(line), " ", c_literal(file), "\n"});
}

/// How many of the last parameters are attributes with default arguments.
int count_optional(const Signature& signature) {
  if (!signature.declaration) return 0;
  int count = 0;
  for (size_t i = signature.parameters.size(); i-- > 0; ++count) {
    if (!signature.parameters[i].type || !signature.declaration->parameters[i].has_default) break;
  }
  return count;
}

}  // namespace

bool is_cuda(const Lexed& lexed) {
  for (const Token& token : lexed.tokens) {
    if (token.conditional || token.context == Context::kCondition) continue;
    if (token.text == "__global__" || token.text == "<<<" ||
        is_one_of(header_name(token), "cuda_runtime.h cuda_common.h curand_common.h")) {
      return true;
    }
  }
  return false;
}

bool suits_lean_headers(const Lexed& lexed) {
  for (const Token& token : lexed.tokens) {
    const std::string_view header = header_name(token);
    const bool is_known = header.starts_with("brainevent/") || header.starts_with("ranvier/") ||
                          is_one_of(header, kHarmlessHeaders);
    const bool is_standard = token.text.starts_with('<') && !contains(header, ".");
    if (!header.empty() && !is_known && !is_standard) return false;
    if (is_one_of(token.text, "catch CheckError CudaError string to_string")) return false;
  }
  return true;
}

std::string prelude(const Lexed& lexed, Language language, Headers headers, bool lean) {
  const bool all = headers == Headers::kAll;
  bool has_std_in_scope = false;
  bool uses_halves = false;
  for (size_t i = 0; i < lexed.tokens.size(); ++i) {
    const Token& token = lexed.tokens[i];
    has_std_in_scope |= i > 0 && token.text == "std" && lexed.tokens[i - 1].text == "namespace";
    uses_halves |= token.is_identifier() && names_a_half(token.text);
  }
  Strings names = all ? split(kOtherHeaders) : Strings{};
  for (const auto& [header, provided] : kCHeaders) {
    if (all || mentions(lexed, provided, false)) names.emplace_back(header);
  }
  for (const auto& [header, provided] : kCppHeaders) {
    if (all || mentions(lexed, provided, !has_std_in_scope)) names.emplace_back(header);
  }
  if (language == Language::kCuda && (all || uses_halves))
    append(names, {"cuda_fp16.h", "cuda_bf16.h"});
  append(names, {"brainevent/common.h", "ranvier/kernel/entry.h"});

  std::string text = lean ? "#define RANVIER_KERNEL_LEAN\n" : "";
  for (const std::string& name : names) text += cat({"#include <", name, ">\n"});
  return text;
}

std::string mark_throws(std::string_view source, const Lexed& lexed) {
  // An exception that the kernel caught would leave its line behind, to be blamed for a later one.
  if (mentions(lexed, "catch", false)) return std::string(source);
  std::string text;
  size_t copied = 0;
  const std::vector<Token>& tokens = lexed.tokens;
  for (size_t i = 1; i + 1 < tokens.size(); ++i) {
    if (tokens[i].text != "throw" || tokens[i].context != Context::kCode) continue;
    const Token& before = tokens[i - 1];
    const bool after_label = before.text == ":" && i >= 3 &&
                             (tokens[i - 2].text == "default" || tokens[i - 3].text == "case");
    const bool starts_statement = after_label || is_one_of(before.text, "; { } else") ||
                                  (before.text == ")" && tokens[i + 1].text != "(");
    if (!starts_statement || before.context != Context::kCode) continue;
    const auto at = static_cast<size_t>(tokens[i].text.data() - source.data());
    // A loop is a prefix that leaves one statement, steals no `else` and adds no bare comma.
    text += cat({source.substr(copied, at - copied),
                 "for (::ranvier::kernel::detail::mark_throw(__FILE__, __LINE__);;) "});
    copied = at;
  }
  return text.append(source.substr(copied));
}

std::string entry_points(const Signature& signature, const BuildRequest& request) {
  const std::optional<Declaration>& declaration = signature.declaration;
  const std::string file = declaration ? declaration->file : cat({"<", request.name, ">"});
  const int line = declaration ? declaration->line : 0;
  std::string body;
  Strings values;
  int used[4] = {};
  const int optional = count_optional(signature);
  const size_t required = signature.parameters.size() - optional;
  for (const Parameter& parameter : signature.parameters) {
    const std::string index = std::to_string(used[static_cast<int>(parameter.role)]++);
    std::string value = "ranvier_call->stream";
    if (parameter.type) {
      value = cat({"ranvier_detail::attribute_of<", cpp_type_of(*parameter.type),
                   ">(ranvier_call->attributes[", index, "])"});
    } else if (parameter.role != Role::kStream) {
      const char* list = parameter.role == Role::kArg ? "args[" : "rets[";
      value = cat({"ranvier_detail::tensor_of(ranvier_call->", list, index, "])"});
    } else if (declaration && declaration->parameters[values.size()].type == "cudaStream_t") {
      value = "reinterpret_cast<cudaStream_t>(ranvier_call->stream)";
    }
    if (values.size() >= required) {
      values.push_back(value);  // Read only by the calls that pass it.
      continue;
    }
    values.push_back(cat({"ranvier_", std::to_string(values.size())}));
    body += cat({"  auto ", values.back(), " = ", value, ";\n"});
  }

  // One call for each number of attributes, so that the compiler supplies the default arguments.
  const std::string& name = signature.name;
  const int attributes = used[static_cast<int>(Role::kAttribute)];
  std::string calls;
  for (int omitted = 0; omitted <= optional; ++omitted, values.pop_back()) {
    if (omitted < optional) {
      calls += cat(
          {"if (ranvier_call->attribute_count == ", std::to_string(attributes - omitted), ") "});
    }
    calls += cat({"::", declaration ? declaration->qualified_name : name, "(", join(values, ", "),
                  omitted < optional ? "); else " : ");"});
  }

  // Without XLA's stream, a kernel is ordered with its inputs and outputs only by waiting.
  const bool on_gpu = request.language == Language::kCuda;
  const bool waits = on_gpu && !signature.has(Role::kStream);
  const char* wait = waits ? "  RANVIER_CUDA_CHECK(cudaDeviceSynchronize());" : "";
  int flags = on_gpu ? kRanvierOnGpu : 0;
  if (on_gpu && !waits && request.allow_cuda_graph) flags |= kRanvierAllowsCudaGraph;

  const std::string generated = line_directive(cat({"<entry points of ", name, ">"}), 1);
  const char* exported = "__attribute__((visibility(\"default\")))";
  // clang-format off
  return cat({
      "\n\n", generated,
      "static void ranvier_body_", name, "(const RanvierCall* ranvier_call) {\n",
      "  namespace ranvier_detail = ::ranvier::kernel::detail;\n",
      body, declaration ? line_directive(file, std::max(line, 1)) : "",
      wait, "  ", calls, wait, "\n", generated,
      "}\n",
      "extern \"C\" {\n",
      exported, " RanvierKernel ranvier_kernel_", name, " = {kRanvierAbiVersion, ",
      std::to_string(flags), ", ", c_literal(cat({request.name, ".", name})), ", \"",
      signature.tokens(), "\", ", std::to_string(attributes - optional), ", ", c_literal(file),
      ", ", std::to_string(line),
      ", &::ranvier::kernel::detail::run_guarded<ranvier_body_", name, ">, nullptr, nullptr};\n",
      exported, " void* be_", name, "(void* ranvier_frame) {\n",
      "  return ranvier_kernel_", name, ".handle(ranvier_frame, ranvier_kernel_", name, ".state);\n",
      "}\n",
      "}\n"});
  // clang-format on
}

}  // namespace ranvier::jit
