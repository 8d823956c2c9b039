// One product, described by run-time values: the prebuilt way into the three primitives.
//
// With a weight w per entry, x indexed by row and y by column, the primitives are the three
// partial derivatives of  sum over entries p of  w[p] x[row(p)] y[col(p)].  Each is therefore the
// derivative of the others.
#pragma once

#include <cstddef>
#include <span>

#include "ranvier/core/connectivity.h"
#include "ranvier/core/vectors.h"

namespace ranvier {

enum class Primitive : uint8_t {
  kPush,        ///< result[b, col(p)] += w[p] by_row[b, row(p)]
  kPull,        ///< result[b, row(p)] += w[p] by_col[b, col(p)]
  kPerSynapse,  ///< result[p] = sum over b of by_row[b, row(p)] by_col[b, col(p)]
};

enum class Format : uint8_t {
  kCompressed,  ///< As `CompressedRows`.
  kFixed,       ///< As `FixedRows`, with entries / rows in each row.
  kCoordinate,  ///< Entry p joins `row_indices[p]` to `indices[p]`, in any order.
  kDense,       ///< All rows x cols entries, row-major, and no index array.
  kGenerated,   ///< Drawn from `generator` as it is read; `entries` is 0. Push and pull only.
};

enum class WeightKind : uint8_t {
  kShared,      ///< One value for all entries.
  kPerSynapse,  ///< One value per entry. Stored formats only.
  kUniform,     ///< Two values a, b: an entry weighs a + b u, u uniform on [0, 1). Generated only.
  kNormal,      ///< The same with a standard normal u.
};

/// A contiguous array for each group, or by default none.
struct ArrayRef {
  const void* data = nullptr;
  DType dtype = DType::kNone;
  int64_t group_stride = 0;  ///< Elements from one group's array to the next; 0 shares one.

  bool present() const { return dtype != DType::kNone; }

  const void* of_group(int64_t group) const {
    return static_cast<const std::byte*>(data) + group * group_stride * size_of(dtype);
  }
};

struct MatrixRef {
  Format format = Format::kCompressed;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t entries = 0;
  ArrayRef indices;  ///< Any integer type; int32 is fastest.
  ArrayRef indptr;   ///< Any integer type. Compressed rows only.
  ArrayRef weights;  ///< Any floating-point type. Per-synapse products have none.
  WeightKind weight_kind = WeightKind::kPerSynapse;
  ArrayRef row_indices;  ///< Any integer type. Coordinates only.
  ArrayRef generator;    ///< Three uint32: the seed's low and high word, the float32 probability.

  /// Optional, for compressed and fixed rows; any integer type. Entry p has the weight, and the
  /// per-synapse result, at `permutation[p]`, which must be below `place_count()`. A per-synapse
  /// product takes it only with `accumulate`, and needs its values to be distinct.
  ArrayRef permutation;
  int64_t places = 0;  ///< If set, the number of weights under a permutation. For push and pull.

  /// Optional, for compressed and fixed rows; any integer types. The columns are then a ring of
  /// `slots` blocks of cols / slots neurons, and entry p reaches neuron `indices[p]` of block
  /// (step + delays[p]) mod slots, the modulus being non-negative. `step` holds one value. A delay
  /// that is read and lies outside `shortest_delay` to `delay_limit()` is as bad as a bad index.
  ArrayRef delays;
  ArrayRef step;
  int64_t slots = 1;

  /// Set for a shard: a piece of a matrix with `whole_cols` columns, whose stored rows have
  /// `whole_fan_out` entries on average, rounded down. On the CPU, a push of events then adds each
  /// column's terms in the order of the whole matrix, however that was cut. The generator of a
  /// shard has two more words: its first row and its first column in the whole.
  int64_t whole_cols = 0;
  int64_t whole_fan_out = 0;

  int64_t shortest_delay = 0;
  int64_t longest_delay = -1;  ///< At most `slots`, which is also the default.

  int64_t place_count() const { return places > 0 ? places : entries; }
  int64_t delay_limit() const { return longest_delay < 0 ? slots : longest_delay; }
};

struct OperandRef {
  ArrayRef array;
  Reading reading = Reading::kValues;
};

/// `groups` independent products of one shape, each with `batch` vectors that share its matrix.
struct Product {
  Primitive primitive = Primitive::kPush;
  MatrixRef matrix;
  OperandRef by_row;       ///< Vectors of `rows` neurons. Pull has none.
  OperandRef by_col;       ///< Vectors of `cols` neurons. Push has none.
  void* result = nullptr;  ///< Each group's result in turn.
  DType result_dtype = DType::kFloat32;
  int64_t batch = 1;
  BatchAxis batch_axis = BatchAxis::kFirst;  ///< Of the operands and the result alike.
  int64_t groups = 1;

  /// Optional, for a push of a sparse reading: `rows` int32 ids and one int32 count. If the count
  /// is positive, only the first `count` ids are looked at; they must be distinct. Rows that are
  /// not among them are silent.
  ArrayRef active_rows;
  ArrayRef active_count;

  /// Adds to what `result` holds. Where a sparse reading is silent, nothing need be touched. For
  /// push and per-synapse products.
  bool accumulate = false;

  /// Optional, for an accumulating per-synapse product: a lower and an upper bound of the result's
  /// type. Afterwards every result r, touched or not, is min(max(r, lower), upper); NaN stays.
  ArrayRef bounds;
  /// A promise that `result` is as such a product left it, with the same bounds. Entries that no
  /// event touches then need not be read.
  bool is_clipped = false;

  /// A promise that no weight is infinite or NaN; see `cpu::all_finite`. A dense product can then
  /// skip the zeros among its values without reading their rows. It changes no result.
  bool has_finite_weights = false;

  /// Optional, for a push or pull of values that does not accumulate: a bool for each element of
  /// the result. An element whose flag is false may be set to 0 instead of being computed.
  ArrayRef wanted;

  VectorShape row_shape() const { return {matrix.rows, batch, batch_axis}; }
  VectorShape col_shape() const { return {matrix.cols, batch, batch_axis}; }

  /// Elements in one group's result.
  int64_t result_size() const {
    if (primitive == Primitive::kPerSynapse) return matrix.entries;
    return batch * (primitive == Primitive::kPush ? matrix.cols : matrix.rows);
  }

  /// Sums are taken in float64 for a float64 result and in float32 otherwise, and rounded once.
  DType sum_dtype() const {
    return result_dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  }
};

/// Throws InvalidArgument unless the sizes and types make sense. Reads no array.
void check_description(const Product& product);

namespace cpu {

class Executor;

/// Bytes of scratch memory that `run` needs. Reads no pointer of `product`.
size_t scratch_bytes(const Product& product);

/// Computes the product. Throws InvalidArgument, naming its position and value, for a bad index
/// or offset in a row that is read. `executor` may be null; it never changes the result.
void run(const Product& product, std::span<std::byte> scratch, Executor* executor = nullptr);

/// Whether none of `count` elements is infinite or NaN.
bool all_finite(const void* data, DType dtype, int64_t count, Executor* executor = nullptr);

}  // namespace cpu
}  // namespace ranvier
