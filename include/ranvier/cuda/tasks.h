// How work is numbered and shared out.
//
// An item is one visit to one row. A task is an item with a span of the row's entries. If the
// variant splits rows, a task keeps the first `piece_length` entries and queues the rest in pieces;
// the same kernel is then launched again, and takes its tasks from the queue.
#pragma once

#include "ranvier/cuda/matrix.h"

namespace ranvier::cuda::detail {

struct Item {
  int32_t row;  ///< kNoTarget if there is none.
  int64_t visit;
};

/// The items of a product: those of all rows, or of the listed ones.
template <class K>
class Items {
 public:
  RANVIER_DEVICE explicit Items(Job<K>& job) : job_(job), rows_(job.args.rows) {
    if (!K::variant().listed) return;
    const int32_t listed = *job.template array<int32_t>(job.args.active_count);
    is_listed_ = listed > 0;
    if (is_listed_) rows_ = job.require(listed <= rows_) ? listed : 0;
  }

  RANVIER_DEVICE bool is_listed() const { return is_listed_; }
  RANVIER_DEVICE int64_t rows() const { return rows_; }
  RANVIER_DEVICE int64_t count() const { return rows_ * visits(); }

  /// Row k of those that are looked at.
  RANVIER_DEVICE int32_t row(int64_t k) const {
    if (!is_listed_) return static_cast<int32_t>(k);
    const int32_t id = job_.template array<int32_t>(job_.args.active_rows)[k];
    return job_.require(is_target(id, job_.args.rows)) ? id : kNoTarget;
  }

  /// Items are numbered in the order of the operand's memory.
  RANVIER_DEVICE Item operator[](int64_t item) const {
    if (item >= count()) return {kNoTarget, 0};
    if (visits() == 1) return {row(item), 0};
    if (K::variant().batch_axis == BatchAxis::kFirst) return {row(item % rows_), item / rows_};
    return {row(item / visits()), item % visits()};
  }

 private:
  RANVIER_DEVICE int64_t visits() const { return K::variant().batched ? job_.args.visits : 1; }

  Job<K>& job_;
  int64_t rows_;
  bool is_listed_ = false;
};

/// Deals the numbers below `count` to `hands` blocks, in runs of 2^run_bits, and calls
/// `body(number)` on all threads until this block's share is done. Some numbers are past the end.
template <class Body>
RANVIER_DEVICE void deal(int64_t count, int64_t run_bits, uint32_t hand, uint32_t hands,
                         const Body& body) {
  const auto bits = static_cast<int>(run_bits);
  const int run = thread_index() >> bits;
  const int64_t own = (int64_t{hands} * run << bits) + thread_index() - (run << bits);
  for (int64_t first = int64_t{hand} << bits; first < count; first += int64_t{hands} * kBlock) {
    body(first + own);
  }
}

struct Task {
  Item item;
  Span span;
};

template <class K>
class Tasks {
 public:
  RANVIER_DEVICE Tasks(Job<K>& job, const Matrix<K>& matrix)
      : job_(job), matrix_(matrix), items_(job), count_(items_.count()) {
    if (!reads_queue()) return;
    count_ = smaller(static_cast<int64_t>(counters().pieces), job.args.queue_length);
  }

  RANVIER_DEVICE int64_t count() const { return count_; }

  /// Listed rows and pieces are all live, so they are dealt one by one.
  RANVIER_DEVICE int64_t run_bits() const {
    return items_.is_listed() || reads_queue() ? 0 : job_.args.run_bits;
  }

  /// Task `number`. Its span is empty if there is no such task or `wants(item)` is false. Of the
  /// threads that take one task, exactly one must be its owner.
  template <class Wants>
  RANVIER_DEVICE Task take(int64_t number, bool is_owner, const Wants& wants) const {
    if (number >= count_) return {{kNoTarget, 0}, {0, 0}};
    const Piece piece = reads_queue() ? queue()[number] : Piece{number, {0, 0}};
    Task task{items_[piece.item], piece.span};
    if (task.item.row == kNoTarget || !wants(task.item) || reads_queue()) return task;
    task.span = matrix_.span(task.item.row);
    if (K::variant().splits && task.span.size() > job_.args.piece_length) {
      const int64_t cut = task.span.begin + job_.args.piece_length;
      if (is_owner) enqueue(number, {cut, task.span.end});
      task.span.end = cut;
    }
    return task;
  }

 private:
  RANVIER_DEVICE bool reads_queue() const {
    return K::variant().splits && job_.args.reads_queue != 0;
  }
  RANVIER_DEVICE Counters& counters() const {
    return *job_.template array<Counters>(job_.args.counters);
  }
  RANVIER_DEVICE Piece* queue() const { return job_.template array<Piece>(job_.args.queue); }

  /// The queue has room for all pieces unless rows overlap or are listed twice.
  RANVIER_DEVICE void enqueue(int64_t item, Span rest) const {
    const int64_t length = job_.args.piece_length;
    const auto pieces = static_cast<unsigned long long>(ceil_div(rest.size(), length));
    auto place = static_cast<int64_t>(atomic_add(&counters().pieces, pieces));
    RANVIER_ROLLED
    for (; rest.size() > 0 && job_.require(place < job_.args.queue_length); rest.begin += length) {
      queue()[place++] = {item, {rest.begin, smaller(rest.begin + length, rest.end)}};
    }
  }

  Job<K>& job_;
  const Matrix<K>& matrix_;
  Items<K> items_;
  int64_t count_;
};

}  // namespace ranvier::cuda::detail
