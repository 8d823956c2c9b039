#include "fuse/cpu/event_lists.h"

#include <utility>

#include "fuse/cpu/events.h"

namespace ranvier::fuse {

EventLists::EventLists(int64_t rows, int64_t offset, std::vector<Span> sources)
    : matrix_{.rows = rows}, offset_(offset), sources_(std::move(sources)) {
  constexpr int64_t kWords = sizeof(Line) / sizeof(int32_t);
  memory_ = std::make_unique_for_overwrite<Line[]>(2 * (rows / kWords + sources_.size()));
  auto* next = reinterpret_cast<int32_t*>(memory_.get());
  for (std::vector<int32_t*>& lists : lists_) {
    for (const Span source : sources_) {
      lists.push_back(next);
      next += (rows_of(source).size() / kWords + 1) * kWords;
      *lists.back() = 0;
    }
  }
}

Span EventLists::rows_of(Span elements) const {
  return {std::clamp<int64_t>(elements.begin - offset_, 0, matrix_.rows),
          std::clamp<int64_t>(elements.end - offset_, 0, matrix_.rows)};
}

void EventLists::list(int64_t turn, const uint8_t* source, Span block, int64_t share,
                      bool is_first) const {
  int32_t* const list = lists_[turn & 1][share];
  const Span rows = rows_of(block);
  if (rows.size() == 0) {
    if (is_first && *list != 0) *list = 0;
    return;
  }
  visit_connectivity(matrix_, [&](const auto& conn) {
    *list = cpu::detail::with_isa([=, events = source + offset_](auto isa) {
      const int32_t known = is_first ? 0 : *list;
      int32_t count = known;
      for_each_event(isa, events, rows, [&](int64_t row) {
        if (std::cmp_less(count - known, kFetchedRows)) fetch_row(conn, row);
        list[++count] = static_cast<int32_t>(row);
      });
      return count;
    });
  });
}

void EventLists::list_all(int64_t turn, const void* events, Team* team) const {
  const uint8_t* source = static_cast<const uint8_t*>(events) - offset_;
  share(team, std::ssize(sources_), [&](int64_t k) { list(turn, source, sources_[k], k, true); });
}

}  // namespace ranvier::fuse
