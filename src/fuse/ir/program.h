// One step of a loop, as the compiler takes it: a list of nodes, each an array computed from
// earlier ones. Arrays are flat, so shapes appear only as strides. A program holds no value of any
// argument and no number of steps, and so neither can cause a rebuild.
//
// A branch or an inner loop holds its bodies as *regions*, which are programs too. Its operands are
// its regions' arguments: first their carries, which all share, and then the others of each in
// turn. It has several results, as a call has, and is followed by one kResult for each.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cpu/requirement.h"
#include "fuse/ir/places.h"
#include "fuse/ir/visit.h"
#include "product/fields.h"

namespace ranvier::fuse {

inline constexpr int kMostNodes = 500'000;
inline constexpr int64_t kMostElements = int64_t{1} << 40;

/// Each with its operands. Indices and shifts are int32, and a shift has one element.
enum class Op : uint8_t {
  kConstant,  ///< An argument that all steps share. Arguments come first in a program.
  kCarry,     ///< An argument that each step replaces.
  kSliced,    ///< This step's slice of an argument.
  kBlank,     ///< Unset elements, for updates to fill.
  kFill,      ///< Every element has `bits`.
  kIota,      ///< Its `places`, as int32.
  kMap,       ///< (x...): `function` of each element.
  kView,      ///< (x, shift?): x at `places`. The shift is clamped so that all lies inside x.
  kTake,      ///< (x, indices): x at the clamped indices.
  kUpdate,    ///< (base, x, shift?): base with x at `places`, or just base if that lies outside.
  kScatter,   ///< (base, indices, x): each x in turn is merged by `function`, unless outside.
  kReduce,    ///< (x): `function` along the middle axis of (outer, length, inner), from `bits`.
  kProduct,   ///< (base if it accumulates, then its `arrays_of`).
  kMatmul,  ///< (a, b): (groups, rows, length) times (groups, length, inner). It becomes a product.
  kCheck,   ///< (flags, x): no result. On a CPU it throws unless all flags are set.
  kScan,    ///< (...): runs its region for `length` steps.
  kWhile,   ///< (...): runs its region as long as the first carry, one bool, is true.
  kBranch,  ///< (..., index): runs one step of the region at the clamped index.
  kVisit,   ///< (...): runs its region on the synapses of active neurons, as `visit` says.
  kCall,    ///< (...): runs a routine, on the CPU.
  kResult,  ///< (node): its result at `position`. A region's are its carries, then its outputs.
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
/// Its position among them, or their number if there is none.
int function_named(std::string_view name);

struct Program;

/// How a routine of fuse/cpu/routines.h is called.
struct Call {
  /// One of the node's operands or results, as the routine sees it.
  struct Array {
    int position = 0;
    DType dtype = DType::kNone;
    std::vector<int64_t> shape;
  };

  std::string routine;
  std::vector<int64_t> settings;
  std::vector<Array> inputs, outputs;
  /// So many of the first operands are changed in place, and become the first results.
  size_t changed = 0;
};

struct Node {
  Op op = Op::kBlank;
  DType dtype = DType::kFloat32;
  int64_t size = 0;
  std::vector<int> operands;
  int function = 0;
  Places places;
  int64_t length = 0;
  int64_t inner = 1;
  uint64_t bits = 0;
  int position = 0;
  /// The first extent of an argument with several above 1, which may be that of trials; or else 0.
  /// Of a kMatmul, its groups.
  int64_t leading = 0;
  bool reverse = false;  ///< Of a scan.
  Product product;       ///< With null pointers.
  /// Whether a bad index makes a product or a visit NaN instead of an error, which in one shard of
  /// a program would leave the others waiting.
  bool fails_as_nan = false;
  cpu::Requirement requirement;  ///< Of a check.
  std::vector<Program> regions;
  Call call;
  Visit visit;

  bool is_argument() const { return op <= Op::kSliced; }
  bool has_regions() const { return op >= Op::kScan && op <= Op::kVisit; }
  /// How many kResult nodes follow it.
  int count_results() const;
  /// Whether an element needs only the same element of its local operands.
  bool is_pointwise() const { return op >= Op::kFill && op <= Op::kTake; }
  /// Whether an element follows from its position alone, with at most one load.
  bool is_view_like() const { return op == Op::kFill || op == Op::kIota || op == Op::kView; }
  /// Whether it is a view of neighbours at a fixed place, which needs no more than an address.
  bool is_window() const {
    return op == Op::kView && operands.size() == 1 && places.is_contiguous();
  }
  /// Whether the result is the first operand with changes. In a plan, so is a region's last carry.
  bool has_base() const {
    return op == Op::kUpdate || op == Op::kScatter || (op == Op::kProduct && product.accumulate) ||
           (op == Op::kResult && operands.size() > 1);
  }
  /// How many of the first operands it changes: its base, or those that become its first results.
  size_t bases() const;
  /// Of a product.
  int operand_for(Field field) const {
    return operands[(product.accumulate ? 1 : 0) + position_of(product, field)];
  }
  /// Of a visit: the size of one element of its region's argument or result.
  int64_t read_width(size_t k) const;
  int64_t written_width(size_t k) const;
  /// Whether the node's i-th piece of work reads just element i of operand k.
  bool reads_locally(size_t k) const;
  /// Of a reduction: the type in which it combines.
  DType sum_type() const;
  /// Of a reduction. A product of floats keeps the order of its factors: partial products could
  /// reach zero and infinity where no running product does, and would then give NaN.
  bool folds_in_order() const { return is_floating(dtype) && function_name() == "mul"; }
  /// Whether it is a function that takes some tens of instructions, such as `exp`.
  bool is_series() const;
  /// Whether the C library computes it, so that its whole pass takes one element at a time.
  bool is_scalar_call() const;
  /// What one of its elements costs in a pass.
  int64_t operations() const { return is_series() || is_scalar_call() ? 20 : 1; }
  std::string_view function_name() const { return functions()[function].name; }
  int64_t bytes() const { return size * size_of(dtype); }
};

struct Program {
  std::vector<Node> nodes;
  /// The next value of each carry, in their order; then the outputs, which are stacked.
  std::vector<int> results;
  /// Whether floats may be summed over groups of trials separately, as a gradient's are. Their
  /// rounding then depends on how a run is cut into calls.
  bool may_regroup_sums = false;

  int count_arguments() const;
  /// The nodes of the carries.
  std::vector<int> carries() const;
};

/// For each node, whether it is an argument or is needed for a result, or perhaps for a check.
std::vector<bool> find_live(const Program& program, bool keeps_checks);

/// For each node, whether it may differ between steps. The others are computed once.
std::vector<bool> find_varying(const Program& program);

/// Throws InvalidArgument unless the sizes and types agree and all places lie in their arrays.
void check_program(const Program& program);

}  // namespace ranvier::fuse
