// Runs the stages of one plan, step after step.
#pragma once

#include <list>

#include "fuse/cpu/clipping.h"
#include "fuse/cpu/code.h"
#include "fuse/cpu/routines.h"
#include "fuse/cpu/sweep.h"
#include "fuse/cpu/visit.h"

namespace ranvier::fuse {

class alignas(64) Run {
 public:
  /// `scratch` starts on a cache line.
  Run(const Code& code, std::byte* scratch, Threads& threads);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Either may be called again and again, unless it has thrown.
  void scan(const Buffers& buffers, int64_t steps, bool reverse);
  /// As long as the first carry is true.
  void repeat(const Buffers& buffers);

 private:
  /// Where an array starts: a slot, and bytes into it.
  struct Start {
    int slot;
    int64_t offset;
  };

  struct Binding {
    ArrayRef* array;
    Start start;
  };

  struct Region {
    const Code* code = nullptr;
    std::unique_ptr<Run> run;  // Unless its trials go in groups.
    std::vector<Start> starts;
    std::vector<const void*> arguments;
    std::vector<void*> results;
  };

  /// A stage, ready to run.
  struct alignas(64) Task {
    const Stage* stage = nullptr;
    const Value* value = nullptr;  // The stage's purpose.

    Sweep* sweep = nullptr;  // The one that it is in, if it is generated.
    /// Of a push that has a tally or sparse sums.
    std::unique_ptr<EventLists> lists;
    /// The first turn in which a pass has listed its events.
    int64_t listed_from = INT64_MAX;
    std::unique_ptr<TallyPush> tally;
    std::unique_ptr<SparseSums> sums;
    std::vector<Binding> bindings;
    Clipping* clipping = nullptr;
    std::span<std::byte> scratch;
    std::vector<Region> regions;
    std::unique_ptr<Visitor> visitor;
    /// Of a visit: a later sweep whose tallies have all begun, so that a helper can fill them.
    Sweep* countable = nullptr;
    const Routine* routine = nullptr;
    Invocation invocation;
    alignas(64) Product product;
  };

  /// A slot that moves along its array from step to step.
  struct Moving {
    size_t slot;
    std::byte* start;
    int64_t bytes;
  };

  void share_alike();
  void set_up_product(Task& task) const;
  void set_up_lists(Task& task, int64_t shares);
  void set_up_tally(Task& task);
  void set_up_sums(Task& task);
  void find_countable(size_t visit);
  void set_up_regions(Task& task, const Code::OfStage& code) const;
  void set_up_call(Task& task) const;
  /// Of a value in memory, or of an inlined window on one.
  Start start_of(int id) const;
  uint8_t* address_of(Start start) const;

  void begin(const Buffers& buffers);
  /// `turn` counts the steps before it, and `index` is its place in stacked arrays.
  void step(int64_t turn, int64_t index);
  void fetch_ahead(int64_t stage) const;
  void end(const Buffers& buffers);

  void bind(Task& task) const;
  void note_finite(Task& task) const;
  void run_product(Task& task, int64_t turn) const;
  void run_check(const Value& check) const;
  void run_regions(Task& task) const;
  size_t run_visits(size_t first, int64_t turn);
  void run_visit(Task& task, cpu::Executor* executor) const;
  void run_call(Task& task) const;

  const Plan& plan_;
  std::byte* scratch_;
  Threads& threads_;

  std::vector<void*> slots_;
  std::vector<Task> tasks_;
  std::list<Sweep> sweeps_;
  std::vector<Clipping> clippings_;  // For each carry.
  const Sweep* counted_ = nullptr;   // Whose tallies a helper has filled in this step.
  std::vector<Moving> moving_;
  int64_t ahead_ = 0;  // The step whose slices are fetched, counted from this one; or 0.
  std::vector<std::pair<size_t, size_t>> alternating_;
};

}  // namespace ranvier::fuse
