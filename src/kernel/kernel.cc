#include "kernel/kernel.h"

#include <cxxabi.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "ranvier/cpu/executor.h"
#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

using Role = Parameter::Role;

/// The engine's side of one call.
struct Running {
  const RanvierKernel& record;
  cpu::Executor* executor;
  std::string failure;

  static Running& of(const RanvierCall* call) { return *static_cast<Running*>(call->engine); }
};

int count_threads(const RanvierCall* call) {
  const cpu::Executor* executor = Running::of(call).executor;
  return executor != nullptr ? executor->threads() : 1;
}

void run_in_parallel(const RanvierCall* call, int64_t count, void (*body)(void*, int64_t),
                     void* data) {
  cpu::parallel_for(Running::of(call).executor, count, [=](int64_t index) { body(data, index); });
}

std::string demangle(const char* type) {
  char* readable = abi::__cxa_demangle(type, nullptr, nullptr, nullptr);
  std::string name = readable != nullptr ? readable : type;
  std::free(readable);
  return name;
}

void record_failure(const RanvierCall* call, const char* type, const char* message,
                    const char* file, int line) {
  const RanvierKernel& record = Running::of(call).record;
  const std::string definition = cat({record.file, ":", std::to_string(record.line)});
  std::string text = cat({"Kernel '", record.name, "' failed"});
  if (file != nullptr) text += cat({" at ", file, ":", std::to_string(line)});
  if (type != nullptr) text += cat({": it threw an exception of type ", demangle(type)});
  if (message != nullptr) text += cat({": ", message});
  if (record.line > 0) text += cat({" (the kernel is defined at ", definition, ")"});
  Running::of(call).failure = std::move(text);
}

/// Rounds to odd, after which a second rounding to 16 bits gives what a single one would.
float narrow_for_half(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const uint32_t towards_zero =
      bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value));
  return bit_cast<float>(towards_zero | 1U);
}

/// The word that holds `value` as a T, or nothing if T cannot hold it. A long double holds every
/// 64-bit integer exactly.
template <class T>
std::optional<uint64_t> word_of(long double value) {
  T converted{};
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (!(value >= Limits::min() && value <= Limits::max() && value == std::trunc(value)))
      return {};
    converted = static_cast<T>(value);
  } else {
    if constexpr (kIsHalf<T>) {
      converted = T::round(narrow_for_half(static_cast<double>(value)));
    } else {
      converted = static_cast<T>(value);
    }
    if (std::isfinite(value) && !std::isfinite(convert<double>(converted))) return {};
  }
  uint64_t word = 0;
  std::memcpy(&word, &converted, sizeof(T));
  return word;
}

}  // namespace

Kernel::Kernel(void* entry, RanvierKernel* record) : entry_(entry), record_(record) {
  if (record == nullptr) return;
  for (Parameter& parameter : parse_tokens({"kernel", split(record->tokens)})) {
    arg_count_ += parameter.role == Role::kArg;
    ret_count_ += parameter.role == Role::kRet;
    takes_stream_ |= parameter.role == Role::kStream;
    if (parameter.role == Role::kAttribute) attributes_.push_back(std::move(parameter));
  }
}

void Kernel::reject(std::initializer_list<std::string_view> complaint) const {
  throw InvalidArgument(cat({"Kernel '", record_->name, "' ", cat(complaint),
                             " Its parameters are: ", record_->tokens, " (", record_->file, ":",
                             std::to_string(record_->line), ")."}));
}

void Kernel::check_counts(size_t args, size_t rets) const {
  if (args == arg_count_ && rets == ret_count_) return;
  reject({"takes ", std::to_string(arg_count_), " inputs and ", std::to_string(ret_count_),
          " outputs, but was given ", std::to_string(args), " and ", std::to_string(rets), "."});
}

void Kernel::check_attribute_names(const Strings& names) const {
  std::string known;
  for (const Parameter& attribute : attributes_) known.append(attribute.name).append(" ");
  for (const std::string& name : names) {
    if (!is_one_of(name, known)) reject({"has no attribute '", name, "'."});
  }
  const std::string given = join(names, " ");
  for (size_t i = 0; i < attributes_.size(); ++i) {
    const std::string& name = attributes_[i].name;
    if (is_one_of(name, given)) continue;
    if (!takes_attributes(i)) reject({"needs the attribute '", name, "'."});
    if (i < names.size()) {
      reject({"needs the attribute '", name,
              "': as in C++, a default applies only if every later attribute is left out too."});
    }
  }
}

uint64_t Kernel::encode(size_t index, const Scalar& value) const {
  const Parameter& attribute = attributes_[index];
  const DType type = attribute.type.value_or(DType::kInt64);
  const long double number = std::visit([](auto x) { return static_cast<long double>(x); }, value);
  const auto word = type == DType::kBool ? word_of<bool>(number) : visit_dtype(type, [&](auto tag) {
    return word_of<typename decltype(tag)::Type>(number);
  });
  if (word) return *word;
  char digits[40];
  std::snprintf(digits, sizeof(digits), value.index() == 3 ? "%.15Lg" : "%.0Lf", number);
  reject({"cannot take ", digits, " for its ", name_of(type), " attribute '", attribute.name,
          "': the value does not fit that type."});
}

void Kernel::run(std::span<const RanvierBuffer> args, std::span<const RanvierBuffer> rets,
                 std::span<const uint64_t> attributes, cpu::Executor* executor,
                 void* stream) const {
  check_counts(args.size(), rets.size());
  Running running{*record_, executor, {}};
  const RanvierCall call{.args = args.data(),
                         .rets = rets.data(),
                         .attributes = attributes.data(),
                         .attribute_count = static_cast<int32_t>(attributes.size()),
                         .stream = reinterpret_cast<int64_t>(stream),
                         .threads = count_threads,
                         .parallel_for = run_in_parallel,
                         .fail = record_failure,
                         .engine = &running};
  record_->run(&call);
  if (!running.failure.empty()) throw Error("KernelExecutionError", running.failure);
}

}  // namespace ranvier::jit
