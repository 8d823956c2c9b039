// Seeded random products of every stored kind, and their results by the definition, in float64.
// It shares no code with the kernels beyond the element types.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "ranvier/product.h"

namespace ranvier::testing {

/// What to draw. Sizes are used as given; `draw_recipe` chooses all of it at random.
struct Recipe {
  Primitive primitive = Primitive::kPush;
  Format format = Format::kCompressed;
  int64_t rows = 33, cols = 31, batch = 1, groups = 1;
  int64_t row_length = 5;   ///< Compressed rows vary from 0 to twice this.
  int64_t longest_row = 0;  ///< If set, the length of one compressed row.
  double activity = 0.3;
  BatchAxis batch_axis = BatchAxis::kFirst;
  Reading row_reading = Reading::kEvents, col_reading = Reading::kValues;
  WeightKind weight_kind = WeightKind::kPerSynapse;
  DType index = DType::kInt32, offset = DType::kInt32, weight = DType::kFloat32;
  DType event = DType::kBool, value = DType::kFloat32, result = DType::kFloat32;
  bool permuted = false, listed = false, accumulate = false, bounded = false;
  double value_activity = 1;  ///< The share of values that are drawn; the others are 0.
  double wanted = -1;         ///< If not negative, the share of results that are wanted.
  int infinities = 0;  ///< How many weights, and values of each operand, are infinite or NaN.
  int64_t slots = 0;   ///< If set, entries have delays, and the matrix `slots * cols` columns.
};

class Case {
 public:
  Product product;  ///< Points into this object. Its result holds junk, or what is added to.

  Case(const Recipe& recipe, uint64_t seed) : recipe_(recipe), random_(seed) {
    const Recipe& r = recipe_;
    product = {.primitive = r.primitive,
               .result_dtype = r.result,
               .batch = r.batch,
               .batch_axis = r.batch_axis,
               .groups = r.groups,
               .accumulate = r.accumulate};
    draw_structure();
    MatrixRef& matrix = product.matrix;
    matrix.weight_kind = r.weight_kind;
    if (r.primitive != Primitive::kPerSynapse) {
      if (r.permuted && matrix.entries % 2 == 1) spread_places();
      const int64_t count = r.weight_kind == WeightKind::kShared ? 1 : matrix.place_count();
      weights_ = draw_groups(count, [&] { return number(); });
      matrix.weights = store(weights_, r.weight);
    }
    if (r.primitive != Primitive::kPull) product.by_row = operand(x_, r.rows, r.row_reading);
    if (r.primitive != Primitive::kPush) product.by_col = operand(y_, matrix.cols, r.col_reading);
    if (r.listed) list_active_rows();
    if (r.bounded) product.bounds = store({{-1, 1.5}}, r.result);
    if (r.wanted >= 0) {
      wanted_ = draw_groups(product.result_size(), [&] { return happens(r.wanted) ? 1 : 0; });
      product.wanted = store(wanted_, DType::kBool);
    }
    if (r.infinities > 0) draw_infinities();
    Values initial(r.groups * product.result_size());
    for (double& value : initial) value = r.accumulate ? number() : NAN;
    product.result = const_cast<void*>(store({initial}, r.result).data);
    expected_ = r.accumulate ? initial : Values(initial.size(), 0);
    compute();
  }
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;

  /// Empty if the result is right. Inputs are small multiples of 1/4, so every sum is exact in
  /// float32, whatever its order, and a result must equal the true one rounded once.
  std::string mismatch() const {
    for (size_t i = 0; i < expected_.size(); ++i) {
      const auto [got, want] = visit_floating(recipe_.result, [&]<class T>(TypeTag<T>) {
        return std::pair(convert<double>(static_cast<const T*>(product.result)[i]),
                         convert<double>(convert<T>(expected_[i])));
      });
      if (got == want || (std::isnan(got) && std::isnan(want))) continue;
      const auto size = static_cast<size_t>(product.result_size());
      if (got == 0 && !wanted_.empty() &&
          of(wanted_, static_cast<int64_t>(i / size))[i % size] == 0)
        continue;
      std::ostringstream text;
      text << "result[" << i << "] is " << got << ", not " << want;
      return text.str();
    }
    return "";
  }

  /// Overwrites one element of one of the product's arrays, to make bad input.
  static void poke(const ArrayRef& array, int64_t position, double value) {
    put(const_cast<void*>(array.data), array.dtype, position, value);
  }

 private:
  using Values = std::vector<double>;
  using Groups = std::vector<Values>;  // One array for all groups, or one each.

  static void put(void* data, DType dtype, int64_t i, double value) {
    visit_dtype(dtype, [&]<class T>(TypeTag<T>) { static_cast<T*>(data)[i] = convert<T>(value); });
  }
  static const Values& of(const Groups& arrays, int64_t group) {
    return arrays[arrays.size() == 1 ? 0 : group];
  }
  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(n)); }
  bool happens(double chance) { return static_cast<double>(below(10000)) < chance * 10000; }
  double number() { return static_cast<double>(below(17) - 8) / 4; }

  template <class Draw>
  Groups draw_groups(int64_t count, Draw draw) {
    Groups arrays(below(2) == 0 ? 1 : std::max<int64_t>(recipe_.groups, 1), Values(count));
    for (Values& array : arrays) std::generate(array.begin(), array.end(), draw);
    return arrays;
  }

  // Each array has a block of exactly its size, so that ASan sees any access outside it.
  ArrayRef store(const Groups& arrays, DType dtype) {
    const auto count = static_cast<int64_t>(arrays[0].size());
    auto& block = memory_.emplace_back(arrays.size() * count * size_of(dtype));
    int64_t next = 0;
    for (const Values& array : arrays) {
      for (const double value : array) put(block.data(), dtype, next++, value);
    }
    return {block.data(), dtype, arrays.size() > 1 ? count : 0};
  }

  void draw_structure() {
    const Recipe& r = recipe_;
    Values indptr{0};
    for (int64_t row = 0; row < r.rows; ++row) {
      int64_t length = r.format == Format::kFixed ? r.row_length : below(2 * r.row_length + 1);
      if (r.format != Format::kFixed && r.longest_row > 0 && row == r.rows / 2) {
        length = r.longest_row;
      }
      if (r.format == Format::kDense || r.cols == 0) length = r.cols;
      row_of_.insert(row_of_.end(), length, static_cast<double>(row));
      indptr.push_back(static_cast<double>(row_of_.size()));
    }
    const auto entries = static_cast<int64_t>(row_of_.size());
    MatrixRef& matrix = product.matrix = {r.format, r.rows, r.cols, entries};
    int64_t next = 0;
    col_of_ = draw_groups(entries, [&] {
      return static_cast<double>(r.format == Format::kDense ? next++ % r.cols : below(r.cols));
    });
    if (r.format != Format::kDense) matrix.indices = store(col_of_, r.index);
    if (r.format == Format::kCompressed) matrix.indptr = store({indptr}, r.offset);
    if (r.format == Format::kCoordinate) {
      std::shuffle(row_of_.begin(), row_of_.end(), random_);
      matrix.row_indices = store({row_of_}, r.offset);
    }
    place_.resize(entries);
    std::iota(place_.begin(), place_.end(), 0);
    if (r.permuted) {
      std::shuffle(place_.begin(), place_.end(), random_);
      matrix.permutation = store({place_}, r.offset);
    }
    if (r.slots > 0) {
      delays_ = draw_groups(entries, [&] { return static_cast<double>(below(r.slots + 1)); });
      step_ = draw_groups(1, [&] { return static_cast<double>(below(2001) - 1000); });
      matrix.delays = store(delays_, DType::kInt16);
      matrix.step = store(step_, DType::kInt32);
      matrix.slots = r.slots;
      matrix.cols *= r.slots;
    }
  }

  /// Gives the permutation more weights than entries, some of them shared and some unused.
  void spread_places() {
    product.matrix.places = product.matrix.entries + 7;
    for (double& place : place_) place = static_cast<double>(below(product.matrix.places));
    product.matrix.permutation = store({place_}, recipe_.offset);
  }

  /// Draws an operand. `meaning` is what each element counts as.
  OperandRef operand(Groups& meaning, int64_t size, Reading reading) {
    const Recipe& r = recipe_;
    const DType dtype = reading == Reading::kValues ? r.value : r.event;
    const bool has_sign = dtype < DType::kUInt8;
    Groups raw = draw_groups(size * r.batch, [&]() -> double {
      if (reading == Reading::kValues)
        return r.value_activity >= 1 || happens(r.value_activity) ? number() : 0;
      if (happens(r.activity)) {
        if (is_floating(dtype) && reading == Reading::kEvents && below(8) == 0) return NAN;
        if (has_sign && below(4) == 0) return -1;
        return dtype == DType::kBool ? 1 : static_cast<double>(1 + below(3));
      }
      return below(4) == 0 ? -0.0 : 0.0;
    });
    meaning = raw;
    for (Values& array : meaning) {
      for (double& value : array) value = is_binary(reading) ? (value != 0 ? 1 : 0) : value;
    }
    if (!is_packed(reading)) return {store(raw, dtype), reading};
    const bool by_neuron = reading == Reading::kBits;
    const VectorShape shape{size, r.batch, r.batch_axis};
    VectorShape packed = shape;
    int64_t& length = by_neuron ? packed.size : packed.batch;
    length = (length + 31) / 32;
    for (size_t group = 0; group < raw.size(); ++group) {
      raw[group].assign(packed.size * packed.batch, 0xffffffff);  // Padding bits are junk.
      for (int64_t b = 0; b < r.batch; ++b) {
        for (int64_t i = 0; i < size; ++i) {
          if (meaning[group][shape.offset(b, i)] != 0) continue;
          raw[group][by_neuron ? packed.offset(b, i / 32) : packed.offset(b / 32, i)] -=
              std::ldexp(1, static_cast<int>((by_neuron ? i : b) % 32));
        }
      }
    }
    return {store(raw, DType::kUInt32), reading};
  }

  void draw_infinities() {
    const auto spoil = [&](Groups& meaning, const ArrayRef& array) {
      if (!is_floating(array.dtype) || meaning[0].empty()) return;
      for (int64_t k = below(recipe_.infinities + 1); k > 0; --k) {
        const int64_t position = below(static_cast<int64_t>(meaning[0].size()));
        meaning[0][position] = k % 3 == 0 ? NAN : k % 3 == 1 ? INFINITY : -INFINITY;
        poke(array, position, meaning[0][position]);
      }
    };
    spoil(weights_, product.matrix.weights);
    if (!is_binary(recipe_.row_reading) && !recipe_.listed) spoil(x_, product.by_row.array);
    if (!is_binary(recipe_.col_reading)) spoil(y_, product.by_col.array);
  }

  /// Lists a random half of the rows; the others fall silent.
  void list_active_rows() {
    Values ids(recipe_.rows);
    std::iota(ids.begin(), ids.end(), 0);
    std::shuffle(ids.begin(), ids.end(), random_);
    const int64_t count = recipe_.rows / 2;
    for (int64_t k = count; k < recipe_.rows && count > 0; ++k) {
      for (Values& array : x_) {
        for (int64_t b = 0; b < recipe_.batch; ++b) {
          array[product.row_shape().offset(b, static_cast<int64_t>(ids[k]))] = 0;
        }
      }
      ids[k] = -7;
    }
    product.active_rows = store({ids}, DType::kInt32);
    product.active_count = store({{static_cast<double>(count)}}, DType::kInt32);
  }

  void compute() {
    const Recipe& r = recipe_;
    for (int64_t g = 0; g < r.groups; ++g) {
      double* out = expected_.data() + g * product.result_size();
      for (int64_t p = 0; p < product.matrix.entries; ++p) {
        const auto place = static_cast<int64_t>(place_[p]);
        auto col = static_cast<int64_t>(of(col_of_, g)[p]);
        if (r.slots > 0) {
          const auto arrival = static_cast<int64_t>(of(step_, g)[0] + of(delays_, g)[p]);
          col += (arrival % r.slots + r.slots) % r.slots * r.cols;
        }
        for (int64_t b = 0; b < r.batch; ++b) {
          const int64_t i = product.row_shape().offset(b, static_cast<int64_t>(row_of_[p]));
          const int64_t j = product.col_shape().offset(b, col);
          // A silent event adds nothing, whatever it is multiplied by.
          if (!x_.empty() && is_sparse(r.row_reading) && of(x_, g)[i] == 0) continue;
          if (!y_.empty() && is_sparse(r.col_reading) && of(y_, g)[j] == 0) continue;
          if (r.primitive == Primitive::kPerSynapse) {
            out[place] += of(x_, g)[i] * of(y_, g)[j];
            continue;
          }
          const double w = of(weights_, g)[r.weight_kind == WeightKind::kShared ? 0 : place];
          if (r.primitive == Primitive::kPush) out[j] += w * of(x_, g)[i];
          if (r.primitive == Primitive::kPull) out[i] += w * of(y_, g)[j];
        }
      }
    }
    for (double& value : expected_) value = r.bounded ? std::clamp(value, -1.0, 1.5) : value;
  }

  Recipe recipe_;
  std::mt19937_64 random_;
  std::deque<std::vector<std::byte>> memory_;
  Values row_of_, place_, expected_;
  Groups col_of_, weights_, x_, y_, delays_, step_, wanted_;
};

/// Any recipe that `check_description` accepts, with sizes around the edges of words and warps.
inline Recipe draw_recipe(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  const auto chance = [&](uint64_t one_in) { return random() % one_in == 0; };
  using enum DType;
  using enum Reading;
  const auto floating = [&] { return pick({kFloat32, kFloat32, kFloat64, kFloat16, kBFloat16}); };
  const auto reading = [&] {
    return pick({kValues, kValues, kEvents, kEvents, kNonzero, kBits, kBatchBits});
  };
  Recipe r;
  r.primitive = static_cast<Primitive>(random() % 3);
  r.format = static_cast<Format>(pick({0, 0, 0, 1, 1, 2, 3}));
  r.rows = pick({0, 1, 2, 31, 32, 33, 64, 65, 100});
  r.cols = pick({0, 1, 3, 31, 32, 33, 64, 65, 100});
  r.batch = pick({1, 1, 1, 1, 0, 2, 3, 8, 17, 32, 33, 70});
  r.groups = pick({1, 1, 1, 1, 1, 0, 2, 3});
  r.row_length = pick({0, 1, 3, 9, 17, 40});
  r.longest_row = chance(6) ? 1100 : 0;
  r.activity = pick({0.0, 0.02, 0.3, 0.3, 1.0});
  r.batch_axis = pick({BatchAxis::kFirst, BatchAxis::kLast});
  r.row_reading = reading();
  r.col_reading = reading();
  r.index = pick({kInt32, kInt32, kInt32, kInt64, kUInt8, kInt16, kUInt32, kUInt64});
  r.offset = pick({kInt32, kInt32, kInt64, kUInt16, kUInt32});
  r.event = chance(3) ? kBool : static_cast<DType>(random() % 13);
  r.result = floating();
  r.weight = chance(4) ? floating() : r.result;
  r.value = chance(4) ? floating() : r.result;
  const bool per_synapse = r.primitive == Primitive::kPerSynapse;
  r.accumulate = r.primitive != Primitive::kPull && chance(3);
  r.bounded = per_synapse && r.accumulate && chance(2);
  r.permuted = r.format <= Format::kFixed && (!per_synapse || r.accumulate) && chance(5);
  r.slots = r.format <= Format::kFixed && chance(6) ? 3 : 0;
  if (r.format == Format::kDense) {
    const bool by_row = r.primitive == Primitive::kPush || (per_synapse && chance(2));
    Reading& sparse = by_row ? r.row_reading : r.col_reading;
    if (sparse == kValues) sparse = kEvents;
  } else if (chance(3)) {
    r.weight_kind = WeightKind::kShared;
  }
  r.listed = r.primitive == Primitive::kPush && is_sparse(r.row_reading) && chance(5);
  return r;
}

}  // namespace ranvier::testing
