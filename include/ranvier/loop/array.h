// The arrays of one step of a loop, and all that can be done with them.
//
// An Array holds no elements. It stands for a value that the compiled loop will compute, and each
// function here adds one operation to the step. A wrong shape or type throws InvalidArgument at
// once. Shapes are row-major. Types never mix: use `cast`.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "ranvier/product.h"

namespace ranvier::loop {

namespace detail {
class Graph;
}

using Shape = std::vector<int64_t>;
/// Numbers of axes, or one number for each axis.
using Axes = std::vector<int64_t>;

class Array {
 public:
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const;

 private:
  friend class detail::Graph;
  Array() = default;

  std::shared_ptr<detail::Graph> graph_;
  int region_ = 0;
  int node_ = 0;
  Shape shape_;
  DType dtype_ = DType::kNone;
};

using Arrays = std::vector<Array>;

/// An array, or a number. A number takes the type of the arrays beside it, if it fits that type,
/// and becomes part of the compiled code.
struct Operand {
  Operand(Array given) : array(std::move(given)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T given) : number(given), own_dtype(dtype_of<T>()) {}

  std::optional<Array> array;
  long double number = 0;
  DType own_dtype = DType::kNone;
};

// Elementwise operations. Their operands broadcast as in NumPy.

/// Any function of ranvier/fuse/elementwise.h, by its name, such as "erf" or "shift_left".
Array apply(std::string_view function, const std::vector<Operand>& operands);

inline Array operator+(const Operand& a, const Operand& b) { return apply("add", {a, b}); }
inline Array operator-(const Operand& a, const Operand& b) { return apply("sub", {a, b}); }
inline Array operator*(const Operand& a, const Operand& b) { return apply("mul", {a, b}); }
inline Array operator/(const Operand& a, const Operand& b) { return apply("div", {a, b}); }
inline Array operator%(const Operand& a, const Operand& b) { return apply("rem", {a, b}); }
inline Array operator==(const Operand& a, const Operand& b) { return apply("eq", {a, b}); }
inline Array operator!=(const Operand& a, const Operand& b) { return apply("ne", {a, b}); }
inline Array operator<(const Operand& a, const Operand& b) { return apply("lt", {a, b}); }
inline Array operator<=(const Operand& a, const Operand& b) { return apply("le", {a, b}); }
inline Array operator>(const Operand& a, const Operand& b) { return apply("gt", {a, b}); }
inline Array operator>=(const Operand& a, const Operand& b) { return apply("ge", {a, b}); }
inline Array operator&(const Operand& a, const Operand& b) { return apply("bit_and", {a, b}); }
inline Array operator|(const Operand& a, const Operand& b) { return apply("bit_or", {a, b}); }
inline Array operator^(const Operand& a, const Operand& b) { return apply("bit_xor", {a, b}); }
inline Array operator~(const Array& x) { return apply("bit_not", {x}); }
inline Array operator-(const Array& x) { return apply("neg", {x}); }

inline Array minimum(const Operand& a, const Operand& b) { return apply("min", {a, b}); }
inline Array maximum(const Operand& a, const Operand& b) { return apply("max", {a, b}); }
inline Array abs(const Array& x) { return apply("abs", {x}); }
inline Array exp(const Array& x) { return apply("exp", {x}); }
inline Array log(const Array& x) { return apply("log", {x}); }
inline Array sqrt(const Array& x) { return apply("sqrt", {x}); }
inline Array tanh(const Array& x) { return apply("tanh", {x}); }

inline Array where(const Array& condition, const Operand& if_true, const Operand& if_false) {
  return apply("select", {condition, if_false, if_true});
}
inline Array clip(const Array& x, const Operand& lower, const Operand& upper) {
  return minimum(maximum(x, lower), upper);
}

/// For each element, the case that `which` names. A number out of range names the nearest.
Array choose(const Array& which, const Arrays& cases);
/// By repeated squaring.
Array power(const Array& x, int64_t exponent);
/// A float becomes an integer by truncation, saturating.
Array cast(const Array& x, DType dtype);
/// The same bits, as another type of the same width.
Array bitcast(const Array& x, DType dtype);

// Shapes.

Array reshape(const Array& x, const Shape& shape);
Array transpose(const Array& x, const Axes& order);
/// As in NumPy.
Array broadcast(const Array& x, const Shape& shape);
/// `axes` says where those of `x` go.
Array broadcast_along(const Array& x, const Shape& shape, const Axes& axes);
Array tile(const Array& x, const Axes& repeats);
Array flip(const Array& x, const Axes& axes);
/// From `begin` up to `end` of the first axis.
Array slice(const Array& x, int64_t begin, int64_t end);
Array strided_slice(const Array& x, const Axes& begin, const Axes& end, const Axes& steps);
Arrays split(const Array& x, const Axes& sizes, int64_t axis);
Array concatenate(const Arrays& parts, int64_t axis);
Array stack(const Arrays& parts, int64_t axis);
/// Puts `fill` before, after and between the elements of each axis. A negative number crops.
Array pad(const Array& x, const Operand& fill, const Axes& before, const Axes& after,
          const Axes& between);

// Indexing by values of the step. A start or an index out of range is clamped.

/// `starts` has an integer scalar for each axis.
Array dynamic_slice(const Array& x, const Arrays& starts, const Shape& shape);
/// `base`, with `x` at `starts`. It is changed in place unless the step reads the old one later.
Array dynamic_update(const Array& base, const Array& x, const Arrays& starts);
/// Along the first axis.
Array take(const Array& x, const Array& indices);
/// `base`, with each of `x` added at its index along the first axis. One out of range is dropped.
Array add_at(const Array& base, const Array& indices, const Array& x);

// Reductions.

/// `function` is "add", "mul", "max", "min", "bit_and", "bit_or" or "bit_xor".
Array reduce(std::string_view function, const Array& x, const Axes& axes);
inline Array sum(const Array& x, const Axes& axes) { return reduce("add", x, axes); }
inline Array sum(const Array& x) { return sum(reshape(x, {x.size()}), {0}); }
/// The int32 position of the first NaN, or else of the first "max" or "min".
Array position_of(std::string_view extreme, const Array& x, int64_t axis);
/// Sums over the last axis of `a` and the first of `b`.
Array dot(const Array& a, const Array& b);

// Products with a stored matrix; see docs/architecture.md. An operand is a vector, or a batch of
// the shape (batch, neurons). One of bools is read as events, and any other as values.

/// Which columns each row reaches. `Step::synapses` makes one.
struct Synapses {
  int64_t rows = 0;
  int64_t cols = 0;
  Array indices;
  /// Absent if all rows have the same number of entries.
  std::optional<Array> indptr;
};

/// x W. `weights` is one weight for all entries, or an array with one for each.
Array push(const Array& x, const Synapses& synapses, const Operand& weights);
/// W x.
Array pull(const Synapses& synapses, const Operand& weights, const Array& x);
/// For each entry, the sum over the batch of by_row[row] by_col[col]. Adding that to weights
/// touches only the rows that have an event.
Array per_synapse(const Synapses& synapses, const Array& by_row, const Array& by_col);

// Control flow. The functions that these take are called once, and may use any array of the step.
// What they compute leaves only as their results.

/// Runs only the case that `which` names: a bool, or an integer, which is clamped.
Arrays branch(const Array& which, const std::vector<std::function<Arrays()>>& cases);

/// Replaces `state` by `body(state)` as long as `condition(state)`, a bool scalar, holds.
Arrays repeat_while(const std::function<Array(const Arrays&)>& condition,
                    const std::function<Arrays(const Arrays&)>& body, const Arrays& state);

/// An inner loop over the first axis of `inputs`. `body(state, slices)` gives the next state and
/// then any outputs. The results are the last state and then the stacked outputs.
Arrays scan(int64_t steps, const std::function<Arrays(const Arrays&, const Arrays&)>& body,
            const Arrays& state, const Arrays& inputs = {});

}  // namespace ranvier::loop
