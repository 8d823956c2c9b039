// Chooses a dense product's kernel from its data.
//
// Zeros differ by reading. A silent event adds nothing, even to an infinite factor, whereas a value
// of 0 then gives NaN, as in any matrix product. So multiplying silent events, and skipping values,
// both need the other factor to be finite.
#include "cpu/dense/products.h"

#include "cpu/dense/combine.h"
#include "cpu/dense/dots.h"

namespace ranvier::cpu::detail {
namespace {

/// An operand as the matrix A: with a row for each vector, or for each neuron.
template <class Sum>
Coefficients<Sum> coefficients(const Input& x, bool by_neuron, const ActiveList& list,
                               Resources& resources) {
  Coefficients<Sum> a{by_neuron ? find_active_vectors(as_events(x), resources)
                                : find_active(as_events(x), list, resources)};
  if (is_binary(x.reading)) return a;
  VectorShape shape = x.shape;
  a.values = static_cast<const Sum*>(x.data);
  if (x.dtype != dtype_of<Sum>()) {
    a.values = stage<Sum>(x, 1, resources).data;
    shape.batch_axis = BatchAxis::kFirst;
  }
  a.row_stride = by_neuron ? shape.neuron_stride() : shape.batch_stride();
  a.term_stride = by_neuron ? shape.batch_stride() : shape.neuron_stride();
  return a;
}

template <class Sum>
bool has_finite_b(const Combination<Sum>& sum, Executor* executor) {
  return all_finite(sum.b, dtype_of<Sum>(), sum.terms * sum.result.cols, executor);
}

template <class Sum>
void combine_events(const Combination<Sum>& sum, bool is_b_finite, Executor* executor) {
  if (sum.cost_by_lists() <= sum.cost_by_tiles()) return sum.by_lists(executor);
  // A result that is finite shows as well as B that no harm was done, and may be smaller.
  if (!is_b_finite && !sum.result.accumulate && sum.result.rows < sum.terms) {
    sum.by_tiles(executor);
    if (!sum.result.is_finite(executor)) sum.by_lists(executor);
  } else if (is_b_finite || has_finite_b(sum, executor)) {
    sum.by_tiles(executor);
  } else {
    sum.by_lists(executor);
  }
}

template <class Sum>
void combine_values(Combination<Sum> sum, bool is_b_finite, Executor* executor) {
  const double check = is_b_finite ? 0 : sum.cost_of_reading();
  if (sum.cost_by_lists() + check < sum.cost_by_tiles() &&
      (is_b_finite || has_finite_b(sum, executor))) {
    return sum.by_lists(executor);
  }
  sum.by_tiles(executor);
}

template <class Sum>
void combine(const Combination<Sum>& sum, Reading reading, bool is_b_finite, Executor* executor) {
  if (is_sparse(reading)) return combine_events(sum, is_b_finite, executor);
  combine_values(sum, is_b_finite, executor);
}

bool is_finite(const Input& x, Executor* executor) {
  return is_binary(x.reading) ||
         all_finite(x.data, x.dtype, x.shape.size * x.shape.batch, executor);
}

/// For two operands of events, where neither one's zeros may be multiplied.
template <class Sum>
[[gnu::cold]] void per_synapse_by_definition(const Input& x, const Input& y,
                                             const EntrySink& result) {
  for (int64_t entry = 0; entry < result.entries; ++entry) {
    Sum total = 0;
    for (int64_t vector = 0; vector < x.shape.batch; ++vector) {
      const Sum a = element<Sum>(x, vector, entry / y.shape.size);
      const Sum b = a == 0 ? 0 : element<Sum>(y, vector, entry % y.shape.size);
      if (b != 0) total += a * b;
    }
    result.store(entry, 1, &total);
  }
}

/// Adds a small batch's few events, or values that are not zero, to the result. False if it is not
/// that case.
template <class Sum>
bool add_few_terms(const Input& x, const Input& y, const EntrySink& result, Resources resources) {
  if (!result.accumulate || result.dtype != dtype_of<Sum>() || is_sparse(y.reading) ||
      x.shape.batch > 64) {
    return false;
  }
  const Coefficients<Sum> a = coefficients<Sum>(x, false, {}, resources);
  if (a.mask.total > kSingleTermsPerRow * x.shape.size) return false;
  if (!is_sparse(x.reading) && !is_finite(y, resources.executor)) return false;
  const Sum* b = stage<Sum>(y, 1, resources).data;
  add_by_terms(a, b, x.shape.batch, {result.data, result.dtype, x.shape.size, y.shape.size},
               resources);
  return true;
}

template <class Sum>
double least_cost(const Combination<Sum>& sum) {
  return std::min(sum.cost_by_lists(), sum.cost_by_tiles());
}

/// What it costs to store a transposed result.
template <class Sum>
double cost_of_turning(const Combination<Sum>& sum) {
  const DenseResult& result = sum.result;
  const int64_t rows = result.accumulate ? std::min(result.rows, sum.a.mask.total) : result.rows;
  return kTurnedElementCycles * static_cast<double>(rows * result.cols);
}

}  // namespace

template <class Sum>
size_t DenseProducts<Sum>::scratch_bytes(const Product& product, const Input& by_row,
                                         const Input& by_col) {
  const auto staged = [](const Input& x, bool is_needed) {
    return is_needed ? Tiles<Sum>::scratch_bytes(x.shape, 1) : 0;
  };
  const auto as_a = [&](const Input& x) {
    return staged(x, !is_binary(x.reading) && x.dtype != dtype_of<Sum>());
  };
  const auto as_b = [&](const Input& x) { return staged(x, !is_staged<Sum>(x, 1)); };
  const size_t row_mask = ActiveMask::scratch_bytes(by_row.shape);
  if (product.primitive == Primitive::kPush) return row_mask + as_a(by_row);
  if (product.primitive == Primitive::kPull) {
    return row_mask + ActiveMask::scratch_bytes(by_col.shape) + as_b(by_col);
  }
  const size_t straight = active_vectors_bytes(by_row.shape) + as_a(by_row) + as_b(by_col);
  if (is_sparse(by_row.reading)) return straight;
  return straight + active_vectors_bytes(by_col.shape) + as_a(by_col) + as_b(by_row);
}

template <class Sum>
void DenseProducts<Sum>::push(const DenseWeights& weights, const Input& x, const ActiveList& list,
                              const Sink& y, Resources resources) {
  if (weights.dtype != dtype_of<Sum>()) return push_any_type<Sum>(weights, x, list, y, resources);
  const Combination<Sum> sum{coefficients<Sum>(x, false, list, resources),
                             static_cast<const Sum*>(weights.data), x.shape.size,
                             DenseResult::of(y)};
  if (list.count != 0) return sum.by_lists(resources.executor);
  if (x.shape.batch == 1 && !is_sparse(x.reading) && !weights.are_finite) {
    // Checking the weights would take as long as adding them, which lists do best for one vector.
    Combination<Sum> all = sum;
    all.a.mask.total = x.shape.size;
    for (int64_t k = 0; k < x.shape.size; k += 64)
      all.a.mask.bits[k / 64] = low_bits(x.shape.size - k);
    return all.by_lists(resources.executor);
  }
  combine(sum, x.reading, weights.are_finite, resources.executor);
}

template <class Sum>
void DenseProducts<Sum>::pull(const DenseWeights& weights, const Input& x, const void* wanted,
                              const Sink& y, Resources resources) {
  const int64_t length = x.shape.size;
  const bool has_type = weights.dtype == dtype_of<Sum>();
  ActiveMask active;
  if (is_sparse(x.reading) || !has_type) {
    active = find_active(x, {}, resources);
    const bool are_few = active.total * kPickedColumnBytes <
                         (x.shape.batch + 2) * (length + 16) * static_cast<int64_t>(sizeof(Sum));
    if (are_few || !has_type) return pull_any_type<Sum>(weights, x, active, y, resources);
  }
  const DotProducts<Sum> dots{stage<Sum>(x, 1, resources).data,
                              static_cast<const Sum*>(weights.data), length, DenseResult::of(y)};
  if (wanted != nullptr && length >= kLeastWantedLength) {
    const ActiveMask mask =
        find_active({wanted, DType::kBool, y.output.shape, Reading::kEvents}, {}, resources);
    const int64_t batch = x.shape.batch;
    if (static_cast<double>(mask.total) <
        kMostWanted * static_cast<double>((batch + 1) * y.output.shape.size)) {
      return dots.only(mask, resources.executor);
    }
  }
  dots.all(resources.executor);
  if (is_sparse(x.reading) && !weights.are_finite && !dots.result.is_finite(resources.executor)) {
    pull_any_type<Sum>(weights, x, active, y, resources);
  }
}

template <class Sum>
void DenseProducts<Sum>::per_synapse(const Input& x, const Input& y, const EntrySink& result,
                                     Resources resources) {
  if (add_few_terms<Sum>(x, y, result, resources)) return;
  Executor* executor = resources.executor;
  const auto with_a = [&](const Input& a, const Input& b, bool is_transposed) {
    return Combination<Sum>{
        coefficients<Sum>(a, true, {}, resources),
        nullptr,
        x.shape.batch,
        {result.data, result.dtype, a.shape.size, b.shape.size, is_transposed, result.accumulate}};
  };
  const auto run = [&](Combination<Sum> sum, const Input& a, const Input& b) {
    sum.b = stage<Sum>(b, 1, resources).data;
    combine(sum, a.reading, is_binary(b.reading), executor);
  };
  const bool may_multiply_y = !is_sparse(y.reading) || is_finite(x, executor);
  if (is_sparse(x.reading) && !may_multiply_y) return per_synapse_by_definition<Sum>(x, y, result);
  const Combination<Sum> straight = with_a(x, y, false);
  // Values by column are searched for zeros only if those by row have too few.
  if (is_sparse(x.reading) ||
      (!is_sparse(y.reading) && straight.cost_by_lists() < straight.cost_by_tiles())) {
    return run(straight, x, y);
  }
  const Combination<Sum> turned = with_a(y, x, true);
  if (may_multiply_y && least_cost(straight) <= least_cost(turned) + cost_of_turning(turned)) {
    return run(straight, x, y);
  }
  run(turned, y, x);
}

template struct DenseProducts<float>;
template struct DenseProducts<double>;

}  // namespace ranvier::cpu::detail
