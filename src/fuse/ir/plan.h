// How a step runs, on any backend: its stages, their order, and where each array lives.
//
// A *stage* is one loop over elements (a *pass*), or one reduction, scatter, product or call. On a
// CPU, a *sweep* is several stages that a thread runs on one block of elements before the next.
//
// Stages are sorted into levels. Those of one level are independent, and none of them writes what
// another touches, unless both are in one sweep; so a barrier is needed only between levels. Work
// that does not change from step to step has levels of its own, which run once before the first
// step.
#pragma once

#include <string>

#include "fuse/ir/trials.h"

namespace ranvier::fuse {

/// Choices that suit one backend only are made for that one only.
enum class Backend : uint8_t { kCpu, kCuda };

struct Read {
  int value;
  bool is_local;  ///< See `Node::reads_locally`.
};

struct Plan;

/// A node, and what the plan does with it.
struct Value : Node {
  /// Whether it may differ between steps.
  bool varies = false;
  bool is_result = false;
  /// A view, iota or fill that has no stage and no memory: each user works it out from its source.
  bool is_inlined = false;
  /// The node that takes over its memory and changes it, or -1.
  int successor = -1;
  /// A push whose memory is zero between steps, since the last pass to read it clears it.
  bool is_cleared = false;
  /// Whether such a push keeps, for each target, the number of events instead of their sum. On a
  /// CPU that is a Tally, which clears itself.
  bool is_counted = false;
  /// With inlined operands replaced by what they read.
  std::vector<Read> reads;
  int stage = -1;
  /// -1 if it never leaves the registers.
  int slot = -1;
  /// One for each region.
  std::vector<Plan> plans;
};

/// A pass over fewer elements starts no sweep: its arrays stay in the nearest cache anyway.
inline constexpr int64_t kLeastSwept = 2048;

/// A temporary that only one sweep touches, and of which it holds one block at a time.
struct Passing {
  int slot;
  int64_t position;  ///< Of its first element, in the sweep.
  int64_t element_bytes;
};

struct Stage {
  enum class Kind : uint8_t {
    kPass,
    kReduction,
    kScatter,
    kProduct,
    kCheck,
    kRegions,
    kVisit,
    kCall
  };

  /// Which elements a pass may change.
  enum class Changes : uint8_t {
    kAll,
    kAtEvents,  ///< It only adds bools to a carry.
    kAtSums,    ///< It only adds a push's result to an array, in place.
  };

  Kind kind = Kind::kPass;
  bool varies = false;
  int level = 0;
  /// How many elements it visits.
  int64_t size = 0;
  /// In order. A node with regions, or a call, is followed by its results. In the other kinds but a
  /// pass, the last is the stage's purpose and the others feed only that.
  std::vector<int> values;
  /// Values that it sets to zero as it reads them.
  std::vector<int> clears;
  /// Tallies that it reads.
  std::vector<int> tallies;
  Changes changes = Changes::kAll;
  /// Whether it is in one sweep with the stage before, and the place of its first element there.
  bool continues = false;
  int64_t position = 0;
  /// Of the sweep that it starts.
  std::vector<Passing> passing;

  /// Whether its code is generated. The library holds that of the others.
  bool is_generated() const { return kind < Kind::kProduct; }
  int purpose() const { return kind >= Kind::kRegions ? values.front() : values.back(); }
};

/// An array in memory. The first slots are those of the program's arguments.
struct Slot {
  enum class Kind : uint8_t {
    kArgument,
    kOutput,     ///< This step's slice of the result `index`.
    kSpare,      ///< Scratch memory that changes places with the slot `index` after each step.
    kTemporary,  ///< Scratch memory.
  };

  Kind kind = Kind::kTemporary;
  int index = 0;
  int64_t bytes = 0;
  int64_t offset = 0;  ///< In the scratch memory.
};

struct Plan {
  Backend backend = Backend::kCpu;
  /// If set, the rest is the plan of one group of trials.
  std::optional<Trials> trials;
  std::vector<Value> values;
  std::vector<int> carries;
  std::vector<int> results;  ///< As the program's, but each has a value of its own.
  std::vector<Stage> stages;
  std::vector<Slot> slots;
  int64_t scratch_bytes = 0;

  /// The first of the values that hold one piece of memory in turn.
  int origin_of(int id) const {
    while (values[id].has_base()) id = values[id].operands[0];
    return id;
  }

  /// The value whose memory holds a window, which may be one of another, and where it starts there.
  std::pair<int, int64_t> source_of(int id) const {
    int64_t offset = 0;
    for (; values[id].is_inlined; id = values[id].operands[0]) offset += values[id].places.offset;
    return {id, offset};
  }
};

/// Checks and rewrites the program, splits its trials, and then does the four below.
Plan make_plan(const Program& program, Backend backend = Backend::kCpu);

/// Makes the values: drops dead ones, and adds the copies after which every base may be changed in
/// place and every result stored where it belongs.
Plan prepare(const Program& program, Backend backend);
void schedule(Plan& plan);
void assign_memory(Plan& plan);
/// For a CPU.
void join_sweeps(Plan& plan);

/// What the library's kernel computes for a product of a plan.
inline Product product_of(const Value& value) {
  Product product = value.product;
  product.accumulate |= value.is_cleared;
  return product;
}

/// The per-synapse products that change a carry in place, if nothing else changes it.
std::vector<int> sole_updates(const Plan& plan, size_t position);

/// What one step costs. Its regions count only in the last five numbers.
struct Summary {
  int64_t groups = 1;  ///< Of trials. The other numbers are those of one.
  int64_t passes = 0;
  int64_t barriers = 0;  ///< With the one that ends the step.
  int64_t copies = 0;    ///< Of arrays that are read after an update.
  int64_t counted_pushes = 0;
  int64_t accumulating_products = 0, skipping_products = 0;
  int64_t state_bytes = 0, spare_bytes = 0, output_bytes = 0;
  int64_t stages = 0;
  /// The `work_of` generated stages, of products with sparse matrices, and of all else.
  int64_t operations = 0, sparse_terms = 0, other_work = 0;
  /// The generated stages again, with each function at its own cost.
  int64_t additions = 0;
};

Summary summarize(const Plan& plan);
/// The arrays that a stage copies because they are read after an update.
int count_copies(const Plan& plan, const Stage& stage);

/// The stages, barriers and memory, for people.
std::string describe(const Plan& plan);

}  // namespace ranvier::fuse
