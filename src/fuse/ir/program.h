// One step of a loop, as the compiler takes it: a list of nodes, each an array computed from
// earlier ones. Arrays are flat, so shapes appear only as strides. A program holds no value of any
// array and no number of steps, and so neither can cause a rebuild.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cpu/requirement.h"
#include "ranvier/product.h"

namespace ranvier::fuse {

inline constexpr int kMostNodes = 20000;
inline constexpr int64_t kMostElements = int64_t{1} << 40;

struct Axis {
  int64_t extent;
  int64_t stride;
};

/// Element i lies at `offset` plus the strides times the row-major digits of i.
struct Places {
  int64_t offset = 0;
  std::vector<Axis> axes;

  int64_t size() const;
  int64_t lowest() const;
  int64_t highest() const;
  /// With as few axes as give the same places.
  Places merged() const;
  /// Of merged places.
  bool is_contiguous() const { return axes.empty() || (axes.size() == 1 && axes[0].stride == 1); }
};

/// Each with its operands. Indices and shifts are int32, and a shift has one element.
enum class Op : uint8_t {
  kConstant,  ///< An argument that all steps share. Arguments come first in a program.
  kCarry,     ///< An argument that each step replaces.
  kSliced,    ///< This step's slice of an argument.
  kBlank,     ///< Unset elements, for updates to fill.
  kIota,      ///< Its `places`, as int32.
  kMap,       ///< (x...): `function` of each element.
  kView,      ///< (x, shift?): x at `places`. The shift is clamped so that all lies inside x.
  kTake,      ///< (x, indices): x at the clamped indices.
  kUpdate,    ///< (base, x, shift?): base with x at `places`, or just base if that lies outside.
  kScatter,   ///< (base, indices, x): each x in turn is merged by `function`, unless outside.
  kReduce,    ///< (x, identity): `function` along the middle axis of (outer, length, inner).
  kProduct,   ///< (base if it accumulates, then its `arrays_of`).
  kCheck,     ///< (flags, x): no result. On a CPU it throws unless all flags are set.
};

struct Function {
  /// In ranvier/fuse/elementwise.h.
  std::string_view name;
  size_t arity;
  /// Of its last operand: b for bool, i and u for integers, f for floats and h for 16-bit floats.
  std::string_view kinds;
};

/// The first is "copy", with which a scatter replaces elements.
std::span<const Function> functions();

struct Node {
  Op op = Op::kBlank;
  DType dtype = DType::kFloat32;
  int64_t size = 0;
  std::vector<int> operands;
  int function = 0;
  Places places;
  int64_t length = 0;
  int64_t inner = 1;
  Product product;  ///< With null pointers.
  /// Whether a bad index makes the product NaN instead of an error, which in one shard of a program
  /// would leave the others waiting.
  bool fails_as_nan = false;
  cpu::Requirement requirement;  ///< Of a check.

  bool is_argument() const { return op <= Op::kSliced; }
  /// Whether an element needs only the same element of its local operands.
  bool is_pointwise() const { return op >= Op::kIota && op <= Op::kTake; }
  /// Whether the result is the first operand with changes.
  bool has_base() const {
    return op == Op::kUpdate || op == Op::kScatter || (op == Op::kProduct && product.accumulate);
  }
  /// Whether the node's i-th piece of work reads just element i of that operand.
  bool reads_locally(size_t position) const;
  /// Of a reduction: the type in which it combines.
  DType sum_type() const;
  /// Of a reduction. A product of floats keeps the order of its factors: partial products could
  /// reach zero and infinity where no running product does, and would then give NaN.
  bool folds_in_order() const { return is_floating(dtype) && function_name() == "mul"; }
  std::string_view function_name() const { return functions()[function].name; }
  int64_t bytes() const { return size * size_of(dtype); }
};

struct Program {
  std::vector<Node> nodes;
  /// The next value of each carry, in their order; then the outputs, which are stacked.
  std::vector<int> results;

  /// The nodes of the carries.
  std::vector<int> carries() const;
};

/// The arrays that a product reads, in the order of its fields.
std::vector<ArrayRef*> arrays_of(Product& product);

/// Throws InvalidArgument unless the sizes and types agree and all places lie in their arrays.
void check_program(const Program& program);

}  // namespace ranvier::fuse
