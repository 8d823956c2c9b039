#include "fuse/cpu/visit.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/any_rows.h"
#include "fuse/cpu/events.h"
#include "fuse/cpu/run.h"
#include "ranvier/cpu/products.h"
#include "ranvier/cpu/scratch.h"

namespace ranvier::fuse {
namespace {

using cpu::detail::integer_at;
using cpu::detail::kCacheLine;
using Side = Visit::Side;

/// Returns the position of the first that does not lie from `least` to `most`, or -1.
int64_t read_integers(const ArrayRef& array, Span span, int64_t least, int64_t most, int64_t* out) {
  const auto is_bad = [=](int64_t value) { return (value < least) | (value > most); };
  const int64_t count = span.size();
  if (count == 0) return -1;
  const bool has_bad = visit_integer(array.dtype, [&]<class T>(TypeTag<T>) {
    return cpu::detail::with_isa([&](auto) {
      // Copies, or each store could change them, and the loop would stay scalar.
      const T* const values = static_cast<const T*>(array.data) + span.begin;
      int64_t* const wide = out;
      T low = values[0];
      T high = values[0];
      for (int64_t k = 0, end = count; k < end; ++k) {
        const T value = values[k];
        wide[k] = static_cast<int64_t>(+value);
        low = std::min(low, value);
        high = std::max(high, value);
      }
      return is_bad(static_cast<int64_t>(+low)) || is_bad(static_cast<int64_t>(+high));
    });
  });
  return has_bad ? span.begin + (std::find_if(out, out + count, is_bad) - out) : -1;
}

void read_indices(const char* name, const ArrayRef& array, Span span, int64_t limit, int64_t* out) {
  if (const int64_t bad = read_integers(array, span, 0, limit - 1, out); bad >= 0) {
    cpu::detail::refuse_index(name, bad, std::to_string(integer_at(array, bad)), limit);
  }
}

/// Calls `body` with the size of an element, as a constant if it is a common one.
template <class Body>
void with_size(int64_t bytes, const Body& body) {
  if (bytes == 4) return body(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return body(std::integral_constant<int64_t, 8>());
  if (bytes == 1) return body(std::integral_constant<int64_t, 1>());
  body(bytes);
}

}  // namespace

/// One thread's block.
class Visitor::Worker {
 public:
  explicit Worker(const Visitor& owner) : owner_(owner), visit_(owner.value_.visit) {
    const Value& value = owner.value_;
    for (size_t k = 0; k < visit_.reads.size(); ++k) {
      add_lanes(reads_, visit_.reads[k].operand, visit_.reads[k].side, value.read_width(k));
    }
    for (int k = 0; k < std::ssize(visit_.writes); ++k) {
      add_lanes(writes_, k, visit_.writes[k], value.written_width(k));
    }
    const size_t bytes = lane_bytes_ + owner.rule_.total_bytes;
    memory_ = std::make_unique_for_overwrite<std::byte[]>(bytes + kCacheLine);
    std::byte* start = cpu::detail::Resources{{memory_.get(), bytes + kCacheLine}}.take<std::byte>(
        static_cast<int64_t>(bytes));
    for (const Field& field : reads_) arguments_.push_back(start + field.offset);
    for (const Field& field : writes_) results_.push_back(start + field.offset);
    lanes_ = start;
    run_ = std::make_unique<Run>(owner.rule_, start + lane_bytes_, threads_);
    for (std::vector<int64_t>& list : elements_) list.resize(visit_.lanes);
  }

  /// Takes those of the rows' synapses that lie in `part`, if all are counted from 0.
  void walk(int64_t group, std::span<const int32_t> rows, Span part) {
    bind(group);
    int64_t passed = 0;
    // The next row to fetch, and the synapses before it.
    size_t ahead = 0;
    int64_t fetched = 0;
    for (size_t k = 0; k < rows.size() && passed < part.end; ++k) {
      const Span all = span_of(rows[k]);
      Span rest{all.begin + std::max<int64_t>(part.begin - passed, 0),
                all.begin + std::min(part.end - passed, all.size())};
      passed += all.size();
      for (; ahead < rows.size() && fetched < std::min(passed + kFetchedSynapses, part.end);
           ++ahead) {
        const Span later = span_of(rows[ahead]);
        fetched += later.size();
        if (fetched > part.begin) fetch(later);
      }
      while (rest.begin < rest.end) {
        const int64_t end = std::min(rest.end, rest.begin + visit_.lanes - filled_);
        append(rows[k], {std::exchange(rest.begin, end), end}, all.begin);
        if (filled_ == visit_.lanes) flush();
      }
    }
    if (filled_ > 0) flush();
  }

  void bind(int64_t group) {
    filled_ = 0;
    stretches_.clear();
    events_ = owner_.array(visit_.events, visit_.event_count(), group);
    indptr_ = owner_.array(visit_.indptr, visit_.rows + 1, group);
    indices_ = owner_.array(visit_.indices, visit_.entries, group);
    permutation_ = owner_.array(visit_.permutation, visit_.entries, group);
    delays_ = owner_.array(visit_.delays, visit_.entries, group);
    if (delays_.present()) {
      step_ = integer_at(owner_.array(visit_.step, 1, group), 0) % visit_.slots;
      step_ += step_ < 0 ? visit_.slots : 0;
    }
    for (auto* fields : {&reads_, &writes_}) {
      for (Field& field : *fields) {
        const ArrayRef own =
            owner_.array(field.operand, visit_.count(field.side) * field.width, group);
        field.array = static_cast<std::byte*>(const_cast<void*>(own.data));
      }
    }
    for (size_t k = 0; k < reads_.size(); ++k) {
      if (reads_[k].side == Side::kWhole) arguments_[k] = reads_[k].array;
    }
  }

  Span unchecked_span(int64_t row) const {
    if (!indptr_.present()) return {row * visit_.mean_row(), (row + 1) * visit_.mean_row()};
    return {integer_at(indptr_, row), integer_at(indptr_, row + 1)};
  }

  Span span_of(int64_t row) const {
    const Span span = unchecked_span(row);
    if (!span.lies_within(visit_.entries)) cpu::detail::refuse_span(row, span, visit_.entries);
    return span;
  }

  /// Starts to fetch the beginning of a row. The processor goes on from there by itself.
  void fetch(Span span) const {
    const auto fetch_at = [&](const void* array, int64_t bytes) {
      const uintptr_t start = cpu::detail::address_of(array, span.begin, bytes);
      const uintptr_t length = std::min<uintptr_t>(span.size() * bytes, kFetchedLines * kCacheLine);
      for (uintptr_t k = 0; k < length + kCacheLine; k += kCacheLine)
        cpu::detail::prefetch(start + k);
    };
    for (const ArrayRef* array : {&indices_, &permutation_, &delays_}) {
      if (array->present()) fetch_at(array->data, size_of(array->dtype));
    }
    for (const Field& field : reads_) {
      if (lies_in_stretches(field)) fetch_at(field.array, field.bytes());
    }
  }

 private:
  /// An operand that is read or written.
  struct Field {
    int operand;
    Side side;
    DType dtype;
    int64_t width;
    size_t offset;  // Of its lanes.
    std::byte* array = nullptr;

    int64_t bytes() const { return width * size_of(dtype); }
  };

  void add_lanes(std::vector<Field>& fields, int operand, Side side, int64_t width) {
    const DType dtype = owner_.plan_.values[owner_.value_.operands[operand]].dtype;
    const int64_t bytes = fields.emplace_back(operand, side, dtype, width, lane_bytes_).bytes();
    if (side == Side::kWhole && &fields == &reads_) return;
    lane_bytes_ += ceil_div<size_t>(bytes * visit_.lanes, kCacheLine) * kCacheLine;
    is_used_[static_cast<int>(side)] = true;
  }

  /// Whether neighbours in a row have neighbouring elements there.
  bool lies_in_stretches(const Field& field) const {
    return field.side == Side::kSynapse && is_in_order();
  }
  bool is_in_order() const {
    return visit_.permutation < 0 && !visit_.is_transposed && !visit_.is_by_col;
  }

  /// For each lane, its element on that side.
  int64_t* elements(Side side) { return elements_[static_cast<int>(side)].data(); }
  bool is_used(Side side) const { return is_used_[static_cast<int>(side)]; }

  /// Adds some entries of the row that starts at `first` to the block.
  void append(int64_t row, Span span, int64_t first) {
    const int64_t count = span.size();
    int64_t* cols = elements(Side::kCol) + filled_;
    int64_t* synapses = elements(Side::kSynapse) + filled_;
    if (indices_.present()) {
      read_indices("indices", indices_, span, visit_.cols, cols);
    } else {
      std::iota(cols, cols + count, span.begin - first);
    }
    if (permutation_.present()) {
      read_indices("permutation", permutation_, span, visit_.entries, synapses);
    } else if (visit_.is_transposed) {
      for (int64_t k = 0; k < count; ++k) synapses[k] = cols[k] * visit_.rows + row;
    } else if (visit_.is_by_col) {
      std::iota(synapses, synapses + count, span.begin);
    } else {
      stretches_.push_back(span);
    }
    if (is_used(Side::kRing)) find_in_ring(span, cols, elements(Side::kRing) + filled_);
    const int64_t kept = visit_.is_by_col ? keep_active(count) : count;
    if (is_used(Side::kRow)) std::fill_n(elements(Side::kRow) + filled_, kept, row);
    filled_ += kept;
  }

  void find_in_ring(Span span, const int64_t* cols, int64_t* places) const {
    if (const int64_t bad = read_integers(delays_, span, 1, visit_.slots, places); bad >= 0) {
      throw InvalidArgument(detail::concat("delays[", bad, "] is ", integer_at(delays_, bad),
                                           "; expected 1 to ", visit_.slots, " steps."));
    }
    for (int64_t k = 0; k < span.size(); ++k) {
      const int64_t slot = step_ + places[k];
      places[k] = (slot >= visit_.slots ? slot - visit_.slots : slot) * visit_.cols + cols[k];
    }
  }

  /// Of the `count` lanes after the filled ones. Returns how many are left.
  int64_t keep_active(int64_t count) {
    const auto* events = static_cast<const uint8_t*>(events_.data);
    const int64_t* cols = elements(Side::kCol);
    int64_t kept = filled_;
    for (int64_t k = filled_; k < filled_ + count; ++k) {
      if (events[cols[k]] == 0) continue;
      for (const Side side : {Side::kSynapse, Side::kCol, Side::kRing}) {
        elements(side)[kept] = elements(side)[k];
      }
      ++kept;
    }
    return kept - filled_;
  }

  void flush() {
    for (const Field& field : reads_) {
      if (field.side != Side::kWhole) gather(field);
    }
    run_->scan({arguments_, results_}, 1, false);
    for (const Field& field : writes_) {
      if (field.side == Side::kSynapse) {
        store(field);
      } else {
        field.dtype == DType::kFloat32 ? add<float>(field) : add<double>(field);
      }
    }
    filled_ = 0;
    stretches_.clear();
  }

  /// Idle lanes repeat others, so that a loop or a check in the rule meets only real values.
  void gather(const Field& field) {
    std::byte* const lanes = lanes_ + field.offset;
    const std::byte* const array = field.array;
    const int64_t filled = filled_;
    const int64_t all = visit_.lanes;
    with_size(field.bytes(), [&](auto bytes) {
      if (lies_in_stretches(field)) {
        std::byte* next = lanes;
        for (const Span span : stretches_) {
          next = std::copy_n(array + span.begin * bytes, span.size() * bytes, next);
        }
      } else {
        const int64_t* at = elements(field.side);
#pragma GCC unroll 4
        for (int64_t k = 0; k < filled; ++k)
          std::memcpy(lanes + k * bytes, array + at[k] * bytes, bytes);
      }
      for (int64_t k = filled; k < all; k *= 2) {
        std::memcpy(lanes + k * bytes, lanes, std::min(k, all - k) * bytes);
      }
    });
  }

  void store(const Field& field) {
    const std::byte* lanes = lanes_ + field.offset;
    std::byte* const array = field.array;
    if (lies_in_stretches(field)) {
      for (const Span span : stretches_) {
        std::copy_n(lanes, span.size() * field.bytes(), array + span.begin * field.bytes());
        lanes += span.size() * field.bytes();
      }
      return;
    }
    with_size(field.bytes(), [&, filled = filled_, at = elements(Side::kSynapse)](auto bytes) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < filled; ++k)
        std::memcpy(array + at[k] * bytes, lanes + k * bytes, bytes);
    });
  }

  template <class T>
  void add(const Field& field) {
    const auto* terms = reinterpret_cast<const T*>(lanes_ + field.offset);
    auto* sums = reinterpret_cast<T*>(field.array);
    const int64_t width = field.width;
    for (int64_t j = 0; j < width; ++j) {
      if (field.side == Side::kWhole) {
        double sum = sums[j];
        for (int64_t k = 0; k < filled_; ++k) sum += terms[k * width + j];
        sums[j] = static_cast<T>(sum);
        continue;
      }
      const int64_t* at = elements(field.side);
      const int64_t filled = filled_;
#pragma GCC unroll 4
      for (int64_t k = 0; k < filled; ++k) sums[at[k] * width + j] += terms[k * width + j];
    }
  }

  static constexpr int kSides = static_cast<int>(Side::kWhole) + 1;

  const Visitor& owner_;
  const Visit& visit_;
  std::vector<Field> reads_, writes_;
  bool is_used_[kSides] = {};
  size_t lane_bytes_ = 0;
  std::unique_ptr<std::byte[]> memory_;
  std::byte* lanes_ = nullptr;
  std::vector<const void*> arguments_;
  std::vector<void*> results_;
  Threads threads_{nullptr, {}};
  std::unique_ptr<Run> run_;

  ArrayRef events_, indptr_, indices_, permutation_, delays_;
  int64_t step_ = 0;
  int64_t filled_ = 0;
  std::vector<int64_t> elements_[kSides - 1];
  std::vector<Span> stretches_;
};

Visitor::Visitor(const Plan& plan, const Value& value, const Code& rule)
    : plan_(plan), value_(value), rule_(rule), operands_(value.operands.size()) {
  workers_.push_back(std::make_unique<Worker>(*this));
  if (!value.visit.is_by_col) return;
  rows_.resize(value.visit.rows);
  std::iota(rows_.begin(), rows_.end(), 0);
}

Visitor::~Visitor() = default;

ArrayRef Visitor::array(int position, int64_t count, int64_t group) const {
  if (position < 0) return {};
  const Value& operand = plan_.values[value_.operands[position]];
  const int64_t offset = group * group_stride(operand.size, count) * size_of(operand.dtype);
  return {operands_[position] + offset, operand.dtype};
}

void Visitor::run(cpu::Executor* executor) {
  for (int64_t group = 0; group < value_.visit.groups; ++group) run_group(group, executor);
}

void Visitor::run_group(int64_t group, cpu::Executor* executor) {
  const Visit& visit = value_.visit;
  Worker& first = *workers_[0];
  first.bind(group);
  cpu::detail::check_ends(visit.rows, first.unchecked_span(0), first.unchecked_span(visit.rows - 1),
                          visit.entries);
  if (!visit.is_by_col) {
    const auto* events = static_cast<const uint8_t*>(array(visit.events, visit.rows, group).data);
    rows_.clear();
    cpu::detail::with_isa([&](auto isa) {
      for_each_event(isa, events, {0, visit.rows},
                     [&](int64_t row) { rows_.push_back(static_cast<int32_t>(row)); });
    });
  }
  int64_t synapses = 0;
  for (const int32_t row : rows_) synapses += first.span_of(row).size();
  const bool adds =
      std::ranges::any_of(visit.writes, [](Side side) { return side != Side::kSynapse; });
  const int64_t most = adds ? 1 : std::max<int64_t>(synapses / kSharedSynapses, 1);
  const int64_t shares = executor == nullptr ? 1 : std::min<int64_t>(most, executor->threads());
  is_serial_ = most == 1;
  synapses_ = synapses;
  while (std::ssize(workers_) < shares) workers_.push_back(std::make_unique<Worker>(*this));
  cpu::parallel_for(executor, shares, [&](int64_t k) {
    workers_[k]->walk(group, rows_, share_of(synapses, shares, k));
  });
}

}  // namespace ranvier::fuse
