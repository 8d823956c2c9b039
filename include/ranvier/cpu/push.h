// Push: each active row adds its weights to its targets.
#pragma once

#include "ranvier/cpu/active_rows.h"
#include "ranvier/cpu/parts.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

template <class Sum, class Weight>
void scatter(const Run<Sum>& run, const Weight& weight, Footprint& ahead, Sum* sums) {
  const int32_t* targets = run.targets;
  ahead.fetch_along(run.size,
                    [&](int64_t k) { sums[static_cast<uint32_t>(targets[k])] += weight(k); });
}

/// Copies the entries of a run whose targets lie in `band`, from entry `k` on, to entry `kept` of
/// the buffer, which may hold the run itself. Returns the new `kept`.
template <class Tag, class Sum>
int64_t keep_band(Tag /*isa*/, const Run<Sum>& run, Span band, RunBuffer<Sum>& buffer,
                  int64_t k = 0, int64_t kept = 0) {
  for (; k < run.size; ++k) {
    const int32_t target = run.targets[k];
    buffer.targets[kept] = target;
    if (run.weights != nullptr) buffer.weights[kept] = run.weights[k];
    kept += is_target(target - band.begin, band.size()) ? 1 : 0;
  }
  return kept;
}

#ifdef __x86_64__
[[RANVIER_TARGET_AVX512]] inline int64_t keep_band(IsaTag<Isa::kAvx512> /*isa*/,
                                                   const Run<float>& run, Span band,
                                                   RunBuffer<float>& buffer) {
  const __m512i begin = _mm512_set1_epi32(static_cast<int32_t>(band.begin));
  const __m512i end = _mm512_set1_epi32(static_cast<int32_t>(band.end));
  int64_t k = 0;
  int64_t kept = 0;
  for (; k + 16 <= run.size; k += 16) {
    const __m512i targets = _mm512_loadu_si512(run.targets + k);
    const __mmask16 inside =
        _mm512_mask_cmplt_epi32_mask(_mm512_cmpge_epi32_mask(targets, begin), targets, end);
    _mm512_storeu_si512(buffer.targets + kept,
                        _mm512_mask_compress_epi32(targets, inside, targets));
    if (run.weights != nullptr) {
      const __m512 weights = _mm512_loadu_ps(run.weights + k);
      _mm512_storeu_ps(buffer.weights + kept, _mm512_mask_compress_ps(weights, inside, weights));
    }
    kept += std::popcount(static_cast<uint32_t>(inside));
  }
  return keep_band(IsaTag<Isa::kBaseline>{}, run, band, buffer, k, kept);
}
#endif

/// Pushes the rows whose bits are set in some words to a band of columns, for one vector of `x`.
template <class Tag, RowSource Rows, class Sum = typename Rows::Sum>
void push_vector(Tag isa, const Rows& matrix, const Input& x, int64_t vector, const uint64_t* bits,
                 Span words, Span band, Sum* sums) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  const auto footprint = [&](int64_t row) { return matrix.footprint(row); };
  for_each_active_row(matrix, bits, words, footprint, [&](int64_t row, Footprint ahead) {
    const Sum value = is_binary(x.reading) ? Sum{1} : element<Sum>(x, vector, row);
    for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
      Run<Sum> own = run;
      if (band.size() < matrix.cols()) {
        own = {buffer.targets, run.weights == nullptr ? nullptr : buffer.weights, run.shared,
               run.first, keep_band(isa, run, band, buffer)};
        for (int64_t k = own.size; k < run.size; k += 16) ahead.fetch_and_advance();
      }
      if (const Sum* weights = own.weights) {
        scatter(own, [&](int64_t k) { return weights[k] * value; }, ahead, sums);
      } else {
        scatter(own, [step = own.shared * value](int64_t) { return step; }, ahead, sums);
      }
    }
  });
}

/// Pushes a range of rows for one tile of values.
template <class Neuron, RowSource Rows, class Sum = typename Rows::Sum>
void push_tile(const Rows& matrix, const Sum* x, int64_t begin, int64_t end, Sum* sums) {
  constexpr int64_t kLanes = Neuron::kCount;
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  for (int64_t row = begin; row < end; ++row) {
    Neuron source;
    source.load(x + row * kLanes);
    for (auto cursor = matrix.open(row); matrix.next(cursor, buffer, run);) {
      for (int64_t k = 0; k < run.size; ++k) {
        Sum* place = sums + run.targets[k] * kLanes;
        Neuron target;
        target.load(place);
        target.add(source, run.weight(k));
        target.store(place);
      }
    }
  }
}

/// Events go one vector at a time, since few rows are active in more than one.
template <class Sum>
int push_lanes(const Input& x) {
  return is_sparse(x.reading) ? 1 : lanes_for<Sum>(x.shape.batch);
}

/// What one vector of values costs.
inline int64_t full_cost(int64_t entries, int64_t rows, Whole whole) {
  return whole.cols > 0 ? capped_product(rows, whole.row_cost) : entries + rows;
}

/// `entries` and the cost of the whole's rows may be upper bounds.
template <class Sum>
size_t push_scratch_bytes(int64_t entries, const Input& x, const Sink& y, Whole whole = {}) {
  const int lanes = push_lanes<Sum>(x);
  const int64_t work = capped_product(full_cost(entries, x.shape.size, whole), x.shape.batch);
  return PartialSums<Sum>(y, lanes, work, whole.cols).scratch_bytes() +
         (lanes == 1 ? ActiveMask::scratch_bytes(x.shape)
                     : Tiles<Sum>::scratch_bytes(x.shape, lanes));
}

template <RowSource Rows, class Sum = typename Rows::Sum>
void push(const Rows& matrix, const Input& x, const ActiveList& list, const Sink& y,
          Resources resources, Whole whole = {}) {
  const int lanes = push_lanes<Sum>(x);
  if (lanes > 1) {
    const Tiles<Sum> tiles = stage<Sum>(x, lanes, resources);
    const int64_t cost = full_cost(matrix.entries(), matrix.rows(), whole);
    PartialSums<Sum> sums(y, lanes, capped_product(cost, tiles.count), whole.cols);
    sums.run(resources, [&](int64_t tile, int64_t part, Span /*band*/, Sum* out) {
      with_lanes<Sum>(lanes, [&]<class Neuron>(TypeTag<Neuron>) {
        push_tile<Neuron>(matrix, tiles.tile(tile), matrix.rows() * part / sums.parts(),
                          matrix.rows() * (part + 1) / sums.parts(), out);
      });
    });
    return;
  }
  const ActiveMask active = find_active(x, list, resources);
  const int64_t cost = whole.cols > 0 ? whole.row_cost : row_cost(matrix);
  PartialSums<Sum> sums(y, 1, capped_product(active.total, cost), whole.cols);
  sums.run(
      resources,
      [&](int64_t vector, int64_t part, Span band, Sum* out) {
        if (active.total == 0) return;
        int64_t bounds[kMaxParts + 1];
        active.split(vector, sums.parts(), bounds);
        with_isa([&](auto isa) {
          push_vector(isa, matrix, x, vector, active.of(vector), {bounds[part], bounds[part + 1]},
                      band, out);
        });
      },
      matrix.is_stored());
}

}  // namespace ranvier::cpu::detail
