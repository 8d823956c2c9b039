// Keeps the entries of a run that reach one band of columns.
#pragma once

#include <array>

#include "ranvier/cpu/active.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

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
/// For each mask of eight lanes, the numbers of those that are set, a byte each.
inline constexpr auto kSetLanes = [] {
  std::array<uint64_t, 256> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    for (int lane = 7; lane >= 0; --lane) {
      if ((mask >> lane & 1) != 0) table[mask] = table[mask] << 8 | lane;
    }
  }
  return table;
}();

[[RANVIER_TARGET_AVX2]] inline int64_t keep_band(IsaTag<Isa::kAvx2> /*isa*/,
                                                 const Run<float>& given, Span band,
                                                 RunBuffer<float>& buffer) {
  const Run<float> run = given;
  const __m256i below = _mm256_set1_epi32(static_cast<int32_t>(band.begin - 1));
  const __m256i end = _mm256_set1_epi32(static_cast<int32_t>(band.end));
  int64_t k = 0;
  int64_t kept = 0;
  for (; k + 8 <= run.size; k += 8) {
    const __m256i targets = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(run.targets + k));
    const __m256i inside =
        _mm256_and_si256(_mm256_cmpgt_epi32(targets, below), _mm256_cmpgt_epi32(end, targets));
    const auto mask = static_cast<uint32_t>(_mm256_movemask_ps(_mm256_castsi256_ps(inside)));
    const __m256i order =
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(kSetLanes[mask])));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(buffer.targets + kept),
                        _mm256_permutevar8x32_epi32(targets, order));
    if (run.weights != nullptr) {
      const __m256 weights = _mm256_loadu_ps(run.weights + k);
      _mm256_storeu_ps(buffer.weights + kept, _mm256_permutevar8x32_ps(weights, order));
    }
    kept += std::popcount(mask);
  }
  return keep_band(IsaTag<Isa::kBaseline>{}, run, band, buffer, k, kept);
}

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

}  // namespace ranvier::cpu::detail
