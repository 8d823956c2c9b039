// A push into a ring of time steps, shared among threads by delay.
//
// Different delays reach different slots, and each slot gets its terms in the order of the rows. So
// the delays may be cut anywhere without changing a result. In a row that is sorted by delay, a
// thread reads only its own stretch.
#include <utility>

#include "cpu/stored.h"
#include "ranvier/cpu/bands.h"
#include "ranvier/cpu/parts.h"

namespace ranvier::cpu::detail {
namespace {

constexpr int64_t kSamples = 64;

/// The entries of a row from the first to the last whose delay lies in `band`. `has_others` tells
/// whether any between them does not.
Span stretch_of(const uint8_t* delays, Span row, Span band, bool& has_others) {
  const auto least = static_cast<uint8_t>(band.begin);
  const auto widest = static_cast<uint8_t>(band.size() - 1);
  const auto is_own = [=](uint8_t delay) { return static_cast<uint8_t>(delay - least) <= widest; };
  constexpr int64_t kGroup = 64;
  const auto count_own = [&](int64_t first) {
    uint8_t count = 0;
    for (int64_t k = 0; k < kGroup; ++k) count += is_own(delays[first + k]) ? 1 : 0;
    return count;
  };
  while (row.size() >= kGroup && count_own(row.begin) == 0) row.begin += kGroup;
  while (row.size() > 0 && !is_own(delays[row.begin])) ++row.begin;
  while (row.size() >= kGroup && count_own(row.end - kGroup) == 0) row.end -= kGroup;
  while (row.size() > 0 && !is_own(delays[row.end - 1])) --row.end;
  uint8_t furthest = 0;
  for (int64_t k = row.begin; k < row.end; ++k)
    furthest = std::max<uint8_t>(furthest, delays[k] - least);
  has_others = furthest > widest;
  return row;
}

/// Pushes one row's entries with delays in `band`, and fetches the delays of the row `later`.
template <class Sum>
void push_row(const AnyRows<Sum>& rows, const uint8_t* delays, int64_t row, int64_t later,
              Span band, Sum* ring) {
  RunBuffer<Sum> buffer;
  Run<Sum> run;
  auto cursor = rows.open(row);
  bool has_others = false;
  static_cast<Span&>(cursor) = stretch_of(delays, cursor, band, has_others);
  Span unfetched = rows.span(later);
  Footprint ahead = rows.footprint(row);
  ahead.advance(cursor.begin - rows.span(row).begin + kRunLength);
  while (rows.next(cursor, buffer, run)) {
    const auto add = [ring, run](int64_t k) {
      ring[static_cast<uint32_t>(run.targets[k])] += run.weight(k);
    };
    for (int line = 0; line < 16 && unfetched.begin < unfetched.end; ++line) {
      prefetch(address_of(delays, std::exchange(unfetched.begin, unfetched.begin + kCacheLine), 1));
    }
    if (!has_others) {
      ahead.fetch_along(run.size, add);
      continue;
    }
    ahead.fetch_along<1>(run.size, [&](int64_t k) {
      if (is_target(delays[run.first + k] - band.begin, band.size())) add(k);
    });
  }
}

/// Delays from all depths of the active rows, in order.
template <class Sum>
std::array<uint8_t, kSamples> sample(const AnyRows<Sum>& rows, const uint8_t* delays,
                                     const ActiveMask& mask) {
  std::array<uint8_t, kSamples> found{};
  int64_t k = 0;
  int64_t seen = 0;
  for_each_bit(mask.bits, 0, mask.words, [&](int64_t row) {
    const Span span = rows.open(row);
    for (++seen; k < seen * kSamples / mask.total; ++k) {
      if (span.size() > 0)
        found[k] = delays[span.begin + span.size() * (k * 27 % kSamples) / kSamples];
    }
  });
  std::ranges::sort(found);
  return found;
}

}  // namespace

template <class Sum>
bool push_by_delay(const MatrixRef& matrix, const Input& x, const ActiveList& list, const Sink& y,
                   Resources resources) {
  const int64_t threads = resources.executor == nullptr ? 1 : resources.executor->threads();
  if (threads < 2 || matrix.delays.dtype != DType::kUInt8 || !y.accumulate || !y.holds<Sum>() ||
      x.shape.batch != 1 || !is_binary(x.reading) ||
      matrix.delay_limit() - matrix.shortest_delay >= matrix.slots) {
    return false;
  }
  const AnyRows<Sum> rows(matrix);
  if (row_cost(rows) < kRunLength) return false;
  const ActiveMask mask = find_active(x, list, resources);
  const bool is_shard = matrix.whole_cols > 0;
  const int64_t work =
      capped_product(mask.total, is_shard ? rows.whole_fan_out() + 1 : row_cost(rows));
  if (work < 2 * kTaskEntries || PartialSums<Sum>(y, 1, work, matrix.whole_cols).parts() > 1)
    return false;
  const auto* delays = static_cast<const uint8_t*>(matrix.delays.data);
  const std::array<uint8_t, kSamples> samples = sample(rows, delays, mask);
  const int64_t bands = std::min({threads, kMaxParts, work / kTaskEntries});
  const auto start = [&](int64_t k) -> int64_t {
    return k == 0 ? 0 : k == bands ? 256 : samples[k * kSamples / bands];
  };
  parallel_for(resources.executor, bands, [&](int64_t k) {
    const Span band{start(k), start(k + 1)};
    if (band.size() == 0) return;
    int64_t waiting = -1;
    const auto take = [&](int64_t later) {
      const int64_t row = std::exchange(waiting, later);
      if (row < 0) return;
      with_isa([&](auto /*isa*/) {
        push_row(rows, delays, row, later, band, static_cast<Sum*>(y.output.data));
      });
    };
    for_each_bit(mask.bits, 0, mask.words, take);
    take(waiting);
  });
  return true;
}

template decltype(push_by_delay<float>) push_by_delay<float>;
template decltype(push_by_delay<double>) push_by_delay<double>;

}  // namespace ranvier::cpu::detail
