// A program in the making, and the operations that only the JAX front end needs.
//
// The builder's functions turn shapes into the IR's flat places. A branch or an inner loop is built
// in a region of its own, which takes as an argument each outer array that it uses.
#pragma once

#include <map>
#include <span>

#include "fuse/ir/program.h"
#include "ranvier/error.h"
#include "ranvier/loop/array.h"

namespace ranvier::loop::detail {

using fuse::Node;
using fuse::Op;

/// Why an operation cannot be built.
class Refusal : public InvalidArgument {
 public:
  /// `cause` continues the sentence "cannot build `operation` ...".
  Refusal(std::string_view operation, const std::string& cause)
      : InvalidArgument(
            ranvier::detail::concat("loop: cannot build `", operation, "` ", cause, ".")),
        cause_(cause) {}

  const char* cause() const { return cause_.what(); }

 private:
  std::runtime_error cause_;  // A string that copies without throwing.
};

template <class... Parts>
[[noreturn]] void refuse(std::string_view operation, const Parts&... cause) {
  throw Refusal(operation, ranvier::detail::concat(cause...));
}

/// Such as "(3, 4)" and "float32 (3, 4)".
std::string text_of(const Shape& shape);
std::string text_of(const Array& x);

/// Refuses a negative extent, and more elements than a node may have.
int64_t count_elements(const Shape& shape);
/// Of `number` as an element of that type. Refuses one that an integer type does not hold.
uint64_t bits_of(long double number, DType dtype);
/// Row-major, in elements.
Axes strides_of(const Shape& shape);
/// `values` at `axes`, and zeros elsewhere.
Axes spread(size_t rank, const Axes& axes, const Axes& values);
/// The elements of `values` at `axes`.
Axes pick(const Axes& values, const Axes& axes);
Axes joined(Axes axes, const Axes& more);
/// The axes below `rank` that are not among `axes`.
Axes other_axes(int64_t rank, const Axes& axes);
/// Refuses axes that repeat or that `shape` lacks.
void check_axes(std::string_view operation, const Axes& axes, const Shape& shape);

/// The body of a branch or a loop, or the step itself.
struct Region {
  struct Argument {
    int node;
    int outer;  ///< Its value in the region around, or -1 in the step itself.
  };

  int number = 0;
  /// The role of the outer arrays that it uses.
  Op captures_as = Op::kConstant;
  std::vector<Node> nodes;
  std::vector<Argument> arguments;
  std::map<int, int> captured;      ///< From an outer node to the argument.
  std::vector<Shape> state_shapes;  ///< Of its carries, which are its first nodes.
  std::vector<int> results;
  std::vector<Shape> result_shapes;

  int add_argument(Op role, const Node& like, int outer);
  /// With the arguments first, in their order.
  fuse::Program program() const;
};

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  static Graph& of(const Array& x) { return *x.graph_; }
  /// Whether both stand for the same elements.
  static bool is_same(const Array& a, const Array& b);
  static Array with_shape(Array x, Shape shape);

  /// An argument of the step itself.
  Array argument(Op role, DType dtype, const Shape& shape);

  /// Adds `node` with that shape and those operands. An empty result is a blank, whatever was
  /// asked for.
  Array add(Node node, const Shape& shape, const Arrays& operands = {});

  /// `number` must fit the type.
  Array fill(long double number, DType dtype, const Shape& shape = {});
  /// The places of an array with those strides, as int32.
  Array iota(const Shape& shape, const Axes& strides);

  /// Starts a region. Returns its carries, which start as `state`, and its slices of `inputs`.
  Arrays open(Op captures_as, const Arrays& state = {}, const Arrays& inputs = {});
  /// Starts the region of a visit. Returns arguments with the types of `like`, and those shapes.
  Arrays open_rule(const Arrays& like, const std::vector<Shape>& shapes);
  /// Ends the innermost region, and sets it aside for `add_regions`.
  void close(const Arrays& results);
  std::pair<size_t, size_t> mark() const { return {open_.size(), closed_.size()}; }
  /// Drops the regions that were opened or set aside since `mark()`.
  void unwind(std::pair<size_t, size_t> mark);
  /// The last `count` regions that were set aside.
  std::vector<Region> take_closed(size_t count);

  /// Adds a node that runs `regions`, and one for each of its results. See `fuse::Op::kScan`.
  Arrays add_regions(Node node, std::span<const Region> regions, const std::vector<Shape>& shapes,
                     const Arrays& last_operands = {});

  /// Adds a visit of `operands`, whose region was closed last. What that took from outside, beyond
  /// the visit's `reads`, is read whole. Returns the first operands as they are afterwards.
  Arrays add_visit(Node node, const Arrays& operands);

  /// Adds a node that calls a routine, and one for each of its results.
  Arrays add_call(const fuse::Call& call, const Arrays& operands);

  /// Refuses an array of another step, or of a region.
  void check_in_step(const Array& x) { node_in(0, x); }

  /// `results` are the carries' next values, then the outputs.
  fuse::Program finish(const Arrays& results);

 private:
  Array array_at(size_t depth, int node, Shape shape);
  int node_in(size_t depth, const Array& x);
  int append(Node node);

  std::vector<Region> open_{1};
  std::vector<Region> closed_;
  int regions_ = 1;
  int nodes_ = 0;
};

/// A scalar of the type of `like`.
inline Array literal(const Array& like, long double number) {
  return Graph::of(like).fill(number, like.dtype());
}

/// `x` at the places that `strides` and `offset` give, moved by the int32 scalar `shift`.
Array view(const Array& x, const Shape& shape, const Axes& strides, int64_t offset = 0,
           const std::optional<Array>& shift = {});
/// `base`, with `x` at such places.
Array update(const Array& base, const Array& x, const Axes& strides, int64_t offset = 0,
             const std::optional<Array>& shift = {});

/// The position in `fuse::functions()` of one that takes that type.
int function_for(std::string_view name, DType dtype);

/// What a reduction by that function starts from.
long double identity_of(std::string_view function, DType dtype);

/// Each element's position along `axis`.
Array positions(Graph& graph, const Shape& shape, int64_t axis, DType dtype);

/// StableHLO's dimension numbers of a gather or a scatter. The last axis of the indices holds the
/// start of one window.
struct Windows {
  Axes window;         ///< The axes of the gathered or scattered array that run within a window.
  Axes collapsed;      ///< The axes of the indexed array along which a window has one element.
  Axes indexed;        ///< The axes of the indexed array that a start is given for.
  Axes batch;          ///< The axes of the indexed array that pair with ...
  Axes indices_batch;  ///< ... these of the indices.
};

/// A window that does not fit is filled with `fill` if that is given, and otherwise clamped.
Array gather(const Array& x, const Array& indices, const Shape& shape, const Windows& windows,
             const std::optional<Array>& fill);
/// A window that does not fit is clamped or dropped. `function` "copy" replaces elements.
Array scatter(std::string_view function, const Array& base, const Array& indices, const Array& x,
              const Windows& windows, bool clamps);

/// StableHLO's `dot_general`.
Array contract(const Array& a, const Array& b, const Axes& a_summed, const Axes& b_summed,
               const Axes& a_batch, const Axes& b_batch);

/// How a window slides over an array, with one number of each kind for each axis.
struct Sliding {
  Shape window;
  Axes steps;
  Axes before, after;    ///< The padding. A negative number crops.
  Axes array_dilation;   ///< The distance between two elements of the array, once it is padded.
  Axes window_dilation;  ///< The distance between two elements of the window.
};

/// StableHLO's `convolution`. `sliding` has the spatial axes alone. The orders list the batch axis
/// (of the kernel, that of its outputs), the feature axis and the spatial axes.
Array convolve(const Array& x, const Array& kernel, const Sliding& sliding, const Axes& x_order,
               const Axes& kernel_order, const Axes& result_order, int64_t feature_groups,
               int64_t batch_groups);
/// Folds each window by "add", "max" or "min".
Array pool(std::string_view function, const Array& x, const Sliding& sliding);
/// For each window, `values` at the place of the first "max" or "min" of `x`.
Array pool_at(std::string_view extreme, const Array& x, const Array& values,
              const Sliding& sliding);
/// Its transpose: adds each window's value at that place.
Array unpool_at(std::string_view extreme, const Array& x, const Array& values,
                const Sliding& sliding);

/// Unsigned integers in the order of `x`. For floats that is -NaN < ... < -0 < 0 < ... < NaN.
Array ranks_of(const Array& x);
/// Sorts all `arrays` along `axis` by the first `keys` of them. Equal keys keep their order, and
/// NaN comes last.
Arrays sort(const Arrays& arrays, int64_t axis, int64_t keys);
/// The `count` largest elements along `axis`, the largest first, and their int32 positions.
Arrays top_k(const Array& x, int64_t axis, int64_t count);
/// The running "add", "mul", "max" or "min" along `axis`.
Array cumulate(std::string_view function, const Array& x, int64_t axis, bool reverse);
/// The diagonals have the shape (..., n), and `right` and the result (..., n, columns).
Array solve_tridiagonal(const Array& lower, const Array& diagonal, const Array& upper,
                        const Array& right);
/// Calls a routine of fuse/cpu/routines.h, whose outputs have the types and shapes of `like`.
/// Output `outputs[k]` starts as input `inputs[k]`, and shares its memory.
Arrays call_routine(std::string_view name, const Axes& settings, const Arrays& arrays,
                    const Arrays& like, const Axes& inputs = {}, const Axes& outputs = {});

/// The events along the middle of three axes, as the bits of uint32 words.
Array pack_bits(const Array& x);

/// `arrays` are the initial value if the product accumulates, then its `arrays_of`. Each has a
/// first axis of 1 or of the number of groups.
Array product(Product description, const Arrays& arrays, const Shape& shape, bool fails_as_nan);

/// Starts a rule. Each argument has an element like that of `like` for each of `lanes` synapses, or
/// just one on the side kWhole.
Arrays open_rule(Graph& graph, int64_t lanes, const Axes& sides, const Arrays& like);
/// Takes the rule that was closed last. `fields` are the numbers of a `fuse::Visit`, in their
/// order.
Arrays add_visit(const Arrays& operands, const Axes& fields, const Axes& reads,
                 const Axes& read_sides, const Axes& written_sides, bool fails_as_nan);

/// On a CPU the step throws unless all `flags` are set.
void check(const Array& flags, const Array& x, const cpu::Requirement& requirement);

/// Each takes the regions that were closed last. The first carry of a `while` says whether to go
/// on.
Arrays add_scan(Graph& graph, int64_t steps, bool reverse);
Arrays add_while(Graph& graph);
Arrays add_branch(const Array& which, int64_t cases);

}  // namespace ranvier::loop::detail
