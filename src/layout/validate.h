// The checks of a descriptor.
#pragma once

#include <limits>
#include <optional>

#include "layout/engine.h"

namespace ranvier::layout::detail {

/// The most elements in an array or a buffer, which keeps all index arithmetic within 64 bits.
inline constexpr int64_t kMostElements = int64_t{1} << 56;

/// The most arrays in one Concat. Its backward plan compares each pair of them.
inline constexpr int64_t kMostParts = 4096;

inline int bits_of(DType element) {
  return element >= DType::kInt4 ? 4 : 8 * static_cast<int>(size_of(element));
}

/// The text of a part of a message. Taking these, and not a template's pack, keeps builds short.
struct Text {
  Text(const char* words) : text(words) {}
  Text(int64_t number) : text(std::to_string(number)) {}
  Text(int number) : Text(int64_t{number}) {}
  Text(DType element) : text(element == DType::kNone ? "not set" : name_of(element)) {}
  Text(const Dims& dims) : text("(") {
    for (int a = 0; a < dims.rank() && a < Dims::kCapacity; ++a) {
      text.append(a > 0 ? ", " : "").append(std::to_string(dims[a]));
    }
    text += ')';
  }

  std::string text;
};

inline std::string message(const Problem& problem, std::initializer_list<Text> parts) {
  constexpr const char* kNames[] = {"Concat", "Contiguize", "Fill", "Flip", "Pad",       "Permute",
                                    "Repeat", "Roll",       "Tril", "Triu", "WriteSlice"};
  std::string text = kNames[static_cast<int>(problem.op)];
  text += problem.backward ? "Backward: " : ": ";
  for (const Text& part : parts) text += part.text;
  return text;
}

template <class Exception = InvalidProblem>
[[noreturn]] void refuse(const Problem& problem, std::initializer_list<Text> parts) {
  throw Exception(message(problem, parts));
}

/// Returns the number of elements.
inline int64_t check_shape(const Problem& problem, const Dims& shape, int max_rank) {
  if (shape.rank() > max_rank) {
    refuse<Unsupported>(problem, {"the rank is ", shape.rank(), ", and the most is ", max_rank,
                                  ". Merge adjacent axes."});
  }
  int64_t count = 1;
  bool is_empty = false;
  for (int a = 0; a < shape.rank(); ++a) {
    if (shape[a] < 0) refuse(problem, {"the shape ", shape, " has a negative extent."});
    is_empty |= shape[a] == 0;
    if (shape[a] > kMostElements / count) {
      refuse<Unsupported>(problem, {"the shape ", shape, " is beyond the limit of 2^56 elements."});
    }
    if (shape[a] > 0) count *= shape[a];
  }
  return is_empty ? 0 : count;
}

/// Requires an entry for each axis, of at least `least`.
inline void check_list(const Problem& problem, const Dims& list, const char* name,
                       int64_t least = INT64_MIN) {
  if (list.rank() != problem.shape.rank()) {
    refuse(problem, {name, " has ", list.rank(), " entries; expected one for each axis of ",
                     problem.shape, "."});
  }
  for (int a = 0; a < list.rank(); ++a) {
    if (list[a] < least) refuse(problem, {name, " is ", list, "; none may be below ", least, "."});
  }
}

/// Saturates, at an extent that `check_shape` refuses.
inline int64_t grown(int64_t extent, int64_t factor, int64_t more) {
  const auto exact = static_cast<__int128>(extent) * factor + more;
  return exact > INT64_MAX ? INT64_MAX : static_cast<int64_t>(exact);
}

inline void check_concat(Problem& problem, int max_rank) {
  if (problem.part_count < 1) refuse(problem, {"there must be at least one array to join."});
  if (problem.part_count > kMostParts) {
    refuse<Unsupported>(problem, {"there are ", problem.part_count, " arrays, and the most is ",
                                  kMostParts, ". Join them in groups."});
  }
  problem.result = problem.parts[0];
  check_shape(problem, problem.result, max_rank);
  if (problem.number < 0 || problem.number >= problem.result.rank()) {
    refuse(problem,
           {"concat_dim is ", problem.number, ", which is no axis of ", problem.result, "."});
  }
  const int axis = static_cast<int>(problem.number);
  for (int64_t i = 1; i < problem.part_count; ++i) {
    Dims shape = problem.parts[i];
    check_shape(problem, shape, max_rank);
    problem.result[axis] = shape[axis] = grown(problem.result[axis], 1, shape[axis]);
    if (shape != problem.result) {
      refuse(problem, {"the shapes ", problem.parts[0], " and ", problem.parts[i],
                       " must agree on every axis but ", axis, "."});
    }
  }
}

inline void check_pad(Problem& problem) {
  if (problem.mode > PadMode::kSymmetric) refuse(problem, {"the mode is none of PadMode's."});
  check_list(problem, problem.first, "pad_low", 0);
  check_list(problem, problem.second, "pad_high", 0);
  for (int a = 0; a < problem.shape.rank(); ++a) {
    problem.result[a] = grown(problem.shape[a], 1, grown(problem.first[a], 1, problem.second[a]));
    if (problem.shape[a] == 0 && problem.result[a] > 0 && problem.mode != PadMode::kConstant) {
      refuse(problem, {"axis ", a, " of ", problem.shape,
                       " is empty, so only the constant mode can extend it."});
    }
  }
}

inline void check_permute(Problem& problem) {
  check_list(problem, problem.first, "dims");
  uint32_t seen = 0;
  for (int a = 0; a < problem.shape.rank(); ++a) {
    const int64_t axis = problem.first[a];
    if (axis < 0 || axis >= problem.shape.rank() || (seen >> axis & 1) != 0) {
      refuse(problem, {"dims is ", problem.first, "; it must name each axis from 0 to ",
                       problem.shape.rank() - 1, " once."});
    }
    seen |= 1U << axis;
    problem.result[a] = problem.shape[static_cast<int>(axis)];
  }
}

inline void check_write_slice(const Problem& problem) {
  if (problem.shape.rank() < 1) refuse(problem, {"the destination needs at least one axis."});
  check_list(problem, problem.first, "ranges");
  Dims box = problem.shape;
  for (int a = 0; a < box.rank(); ++a) {
    const int64_t start = problem.first[a];
    const int64_t end = problem.second[a];
    if (start < 0 || start > end || end > problem.shape[a]) {
      refuse(problem, {"the range of axis ", a, " is ", Dims{start, end},
                       "; expected 0 <= start <= end <= ", problem.shape[a], "."});
    }
    box[a] = end - start;
  }
  if (problem.part_count != 1 || box != problem.parts[0]) {
    refuse(problem, {"the ranges span ", box, ", which must be the shape of the source."});
  }
}

/// `number` as a T, if T holds it: a float may round it, but not to infinity.
template <class T>
std::optional<Scalar> scalar_as(long double number) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    const bool is_within = number >= Limits::min() && number <= Limits::max();
    if (!is_within || static_cast<T>(number) != number) return {};
    return static_cast<T>(number);
  } else {
    const T rounded = convert<T>(number);
    if (__builtin_isinf(convert<double>(rounded)) && !__builtin_isinf(number)) return {};
    return rounded;
  }
}

inline std::optional<Scalar> converted(const Scalar& value, DType element) {
  if (value.element == element || value.element == DType::kNone) return value;
  if (!is_real(value.element)) return {};
  const long double number = visit_dtype(value.element, [&](auto tag) {
    typename decltype(tag)::Type own;
    std::memcpy(&own, value.bits, sizeof(own));
    return convert<long double>(own);
  });
  if (element == DType::kBool) return scalar_as<bool>(number);
  if (element == DType::kComplex64) return scalar_as<float>(number);
  if (element == DType::kComplex128) return scalar_as<double>(number);
  if (element == DType::kInt4 || element == DType::kUInt4) {
    const int least = element == DType::kInt4 ? -8 : 0;
    return number >= least && number < least + 16 ? scalar_as<int8_t>(number) : std::nullopt;
  }
  if (!is_real(element)) return number == 0 ? std::optional(Scalar()) : std::nullopt;
  return visit_dtype(element,
                     [&](auto tag) { return scalar_as<typename decltype(tag)::Type>(number); });
}

/// The type in which the problem adds, or kNone if it only moves bits.
inline DType accumulator_of(const Problem& problem) {
  const bool copies =
      problem.op == Op::kRepeat || (problem.op == Op::kPad && problem.mode != PadMode::kConstant);
  if (!problem.backward || !copies) return DType::kNone;
  const DType element = problem.element;
  if (element > DType::kComplex128) {
    refuse<Unsupported>(problem,
                        {"cannot add ", element, ". Convert the gradient to a wider type."});
  }
  if (is_half(element)) return DType::kFloat32;
  if (element == DType::kComplex64) return DType::kComplex128;
  return element == DType::kFloat32 ? DType::kFloat64 : element;
}

}  // namespace ranvier::layout::detail
