// Runs generated stages: one by itself, or those of a sweep block by block.
#pragma once

#include "fuse/cpu/code.h"
#include "fuse/cpu/sparse_sums.h"
#include "fuse/cpu/tally.h"
#include "fuse/cpu/threads.h"

namespace ranvier::fuse {

/// Helpers read it, and no step changes it.
class alignas(64) Sweep {
 public:
  /// Of a stage that writes a push's events into `slot`, for this step or one later.
  struct Listener {
    const EventLists* lists;
    int slot;
    int64_t steps_ahead;
  };

  /// Takes the stage `first` and those that continue it. `slots` must outlive it.
  Sweep(const Code& code, size_t first, const std::vector<void*>& slots, Threads& threads);

  int64_t size() const { return size_; }
  int64_t shares() const { return shares_; }
  /// Whether it is made of passes that run in every step.
  bool is_repeated_pass() const;
  /// Call it before the functions below.
  void cut_into(int64_t shares);

  /// The elements of one of its stages that each share takes.
  std::vector<Span> shares_of(size_t stage) const;
  /// That stage reads the tally. With `fails_as_nan`, a bad index is reported and not thrown.
  void add_tally(size_t stage, const TallyPush& tally, bool fails_as_nan);
  void add_listener(size_t stage, Listener listener);
  /// That stage is the only one to read `slot`, whose sums it clears.
  void add_sums(size_t stage, const SparseSums& sums, int slot);

  /// About how many events its tallies have to count.
  int64_t events(int64_t turn) const;
  /// Fills all its tallies on one thread, which may be any. `run` must then be told so.
  void count_all(int64_t turn) const { count_events(0, 1, turn); }
  void run(int64_t turn, Team* team, bool is_counted) const;

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  struct Counter {
    const TallyPush* tally;
    bool fails_as_nan;
  };

  struct Sums {
    const SparseSums* marks;
    int slot;
    /// Whether the pass changes nothing where they are zero.
    bool are_only_added;
    /// For each share, a block of zeros.
    mutable std::vector<std::vector<Line>> blocks;
  };

  struct Member {
    StageFunction function;
    const int64_t* numbers;
    Span range;  // In the sweep.
    std::vector<Counter> counters;
    std::vector<Listener> listeners;
    std::vector<Sums> sums;

    /// Its own elements among those of the sweep.
    Span own(Span span) const {
      return {std::clamp(span.begin, range.begin, range.end) - range.begin,
              std::clamp(span.end, range.begin, range.end) - range.begin};
    }
  };

  /// A share's addresses, and one block of each passing array.
  struct Local {
    std::unique_ptr<void*[]> slots;
    std::unique_ptr<Line[]> blocks;
  };

  void make_locals();
  void count_events(int64_t index, int64_t shares, int64_t turn) const;
  void run_share(int64_t index, int64_t turn) const;
  void run_block(Span block, int64_t index, int64_t turn, bool is_first) const;

  const Plan& plan_;
  const Stage& head_;
  size_t first_;
  const std::vector<void*>& slots_;
  std::vector<Member> members_;
  std::vector<int> used_slots_;
  int64_t size_ = 0;
  int64_t shares_ = 1;
  int64_t block_ = 0;
  std::vector<Local> locals_;
  /// Of a tally. Only the thread that counts for share 0 sets it.
  mutable std::exception_ptr failure_;
};

/// Says once in a process why a shard's result is NaN.
void report_nan(const std::exception& error);

}  // namespace ranvier::fuse
