// Builds a plan's stages and runs them, step after step.
#include "fuse/cpu/loop.h"

#include <cfenv>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "fuse/cpu/emit.h"
#include "fuse/cpu/governor.h"
#include "fuse/cpu/tally.h"
#include "fuse/cpu/team.h"
#include "fuse/cpu/tuning.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"
#include "toolchain/compile.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ranvier::fuse {
namespace {

using cpu::detail::kCacheLine;

std::vector<StageFunction> build_stages(const Plan& plan, const std::string& include_directory) {
  // Without contraction, an element's value does not depend on the vector width or on its place in
  // a thread's share.
  std::vector<std::string> flags{"-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"};
  if (cpu::current_isa() == cpu::Isa::kAvx2) flags.emplace_back("-march=x86-64-v3");
  if (cpu::current_isa() == cpu::Isa::kAvx512) {
    flags.emplace_back("-march=x86-64-v4");
    flags.emplace_back("-mprefer-vector-width=512");
  }
  std::vector<StageFunction> functions(plan.stages.size());
  void* list_stages = toolchain::compile_and_find(
      {"fused_scan", emit_cpu(plan), std::move(flags), include_directory}, "ranvier_stages");
  reinterpret_cast<void (*)(StageFunction*)>(list_stages)(functions.data());
  return functions;
}

Product product_of(const Value& value) {
  Product product = value.product;
  product.accumulate |= value.is_cleared;
  return product;
}

void report_nan(const std::exception& error) {
  static std::atomic_flag is_reported;
  if (is_reported.test_and_set()) return;
  std::fprintf(stderr, "Ranvier: a shard's fused product is NaN, because %s\n", error.what());
}

/// While it lives, this thread and the helpers of its parallel loops take subnormals as zero.
class FlushedSubnormals {
 public:
  FlushedSubnormals() {
    std::fegetenv(&before_);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040U);
#elif defined(__aarch64__)
    uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    asm volatile("msr fpcr, %0" : : "r"(control | uint64_t{1} << 24));
#endif
  }
  FlushedSubnormals(const FlushedSubnormals&) = delete;
  FlushedSubnormals& operator=(const FlushedSubnormals&) = delete;
  ~FlushedSubnormals() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

}  // namespace

class alignas(kCacheLine) CpuLoop::Run {
 public:
  Run(const CpuLoop& loop, const Buffers& buffers, cpu::Executor* executor)
      : plan_(loop.plan_),
        buffers_(buffers),
        pool_(executor),
        slots_(plan_.slots.size()),
        tasks_(plan_.stages.size()),
        last_bounds_(plan_.carries.size()) {
    cpu::detail::Resources resources{buffers.scratch};
    auto* scratch = resources.take<std::byte>(static_cast<int64_t>(loop.scratch_offsets_.back()));
    place_slots(scratch);
    for (size_t k = 0; k < tasks_.size(); ++k) {
      Task& task = tasks_[k];
      task.run = this;
      task.stage = &plan_.stages[k];
      task.value = &plan_.values[task.stage->values.back()];
      task.function = loop.functions_[k];
      task.scratch = {scratch + loop.scratch_offsets_[k], scratch + loop.scratch_offsets_[k + 1]};
      if (task.stage->is_generated()) set_up_loop(task);
      if (task.stage->kind == Stage::Kind::kProduct) set_up_product(task);
    }
    for (Task& task : tasks_) {
      if (task.value->is_tally) set_up_tally(task);
    }
    for (size_t k = 0; k < plan_.carries.size(); ++k) watch_bounds(k);
  }

  void run(int64_t steps, bool reverse) {
    const FlushedSubnormals flushed;
    const bool is_governed = team_size_ > 1 && most_work_ < kSurelySharedOperations;
    Governor governor;
    use_team(steps > 0 && team_size_ > 1 && !is_governed);
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t step = reverse ? steps - 1 - turn : turn;
      for (const Moving& array : moving_) slots_[array.slot] = array.start + step * array.bytes;
      for (Task& task : tasks_) {
        if (turn > 0 && !task.stage->varies) continue;
        if (task.function != nullptr) {
          run_loop(task, turn);
        } else if (task.stage->kind == Stage::Kind::kProduct) {
          run_product(task, turn);
        } else {
          run_check(*task.value);
        }
      }
      for (const auto& [spare, carry] : alternating_) std::swap(slots_[spare], slots_[carry]);
      if (is_governed && (turn + 1) % kGovernedSteps == 0) {
        const auto now = std::chrono::steady_clock::now().time_since_epoch();
        use_team(governor.shares_after(now, team_ && team_->is_staffed()));
      }
    }
    use_team(false);
    for (size_t k = 0; k < plan_.carries.size(); ++k) fill_result(k, slots_[plan_.carries[k]]);
  }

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

  /// A tally whose events a pass writes into that slot, for this step or one later.
  struct Listener {
    const TallyPush* tally;
    int slot;
    int64_t steps_ahead;
  };

  /// A stage, ready to run. Helpers read those of loops, which no step changes.
  struct alignas(kCacheLine) Task {
    const Run* run = nullptr;
    const Stage* stage = nullptr;
    const Value* value = nullptr;  // The stage's last.

    StageFunction function = nullptr;
    int64_t count = 0;
    int64_t shares = 1;
    std::vector<const Task*> tallies;  // Those that it reads.
    std::vector<Listener> listeners;

    std::unique_ptr<TallyPush> tally;
    /// The first turn in which a pass has listed the tally's events.
    int64_t listed_from = INT64_MAX;
    std::vector<Binding> bindings;
    /// Of an update of weights: the bytes of the bounds that they were last clipped to, if any.
    std::string* last_bounds = nullptr;
    std::span<std::byte> scratch;
    alignas(kCacheLine) Product product;
  };

  /// A slot that moves along its array from step to step.
  struct Moving {
    size_t slot;
    std::byte* start;
    int64_t bytes;
  };

  void fill_result(size_t position, const void* source) const {
    const int64_t bytes = plan_.slots[plan_.carries[position]].bytes;
    void* result = buffers_.results[position];
    if (bytes > 0 && result != source) std::memcpy(result, source, bytes);
  }

  void place_slots(std::byte* scratch) {
    for (size_t k = 0; k < slots_.size(); ++k) {
      const Slot& slot = plan_.slots[k];
      const bool is_argument = slot.kind == Slot::Kind::kArgument;
      const bool is_output = slot.kind == Slot::Kind::kOutput;
      slots_[k] = is_argument ? const_cast<void*>(buffers_.arguments[k])
                  : is_output ? buffers_.results[slot.index]
                              : scratch + slot.offset;
      if (is_output || (is_argument && plan_.values[k].op == Op::kSliced)) {
        moving_.push_back({k, static_cast<std::byte*>(slots_[k]), slot.bytes});
      }
      if (slot.kind == Slot::Kind::kSpare) alternating_.emplace_back(k, slot.index);
    }
    for (size_t k = 0; k < plan_.carries.size(); ++k) {
      fill_result(k, slots_[plan_.carries[k]]);
      slots_[plan_.carries[k]] = buffers_.results[k];
    }
  }

  void set_up_loop(Task& task) {
    const Stage& stage = *task.stage;
    task.count = stage.kind == Stage::Kind::kReduction ? task.value->size : stage.size;
    if (stage.kind == Stage::Kind::kScatter || pool_ == nullptr) return;
    const int64_t work = stage.size * (std::ssize(stage.values) + kOperationsPerVisit);
    const auto best = static_cast<int64_t>(std::sqrt(work / kShareOperations));
    task.shares = std::max<int64_t>(1, std::min<int64_t>({best, task.count, pool_->threads()}));
    team_size_ = std::max(team_size_, static_cast<int>(task.shares));
    if (stage.varies && task.shares > 1) most_work_ = std::max(most_work_, work);
  }

  /// Of a value in memory, or of an inlined window on one.
  Start start_of(int id) const {
    const Value& value = plan_.values[id];
    if (!value.is_inlined) return {value.slot, 0};
    return {plan_.values[value.operands[0]].slot, value.places.offset * size_of(value.dtype)};
  }

  uint8_t* address_of(Start start) const {
    return static_cast<uint8_t*>(slots_[start.slot]) + start.offset;
  }

  void set_up_product(Task& task) const {
    const Value& value = *task.value;
    task.product = product_of(value);
    if (value.is_cleared) std::memset(slots_[value.slot], 0, plan_.slots[value.slot].bytes);
    size_t position = value.has_base() ? 1 : 0;
    for (ArrayRef* array : arrays_of(task.product)) {
      task.bindings.push_back({array, start_of(value.operands[position++])});
    }
    bind(task);
  }

  void set_up_tally(Task& task) {
    int source = task.value->operands.back();
    const int64_t offset = plan_.values[source].is_inlined ? plan_.values[source].places.offset : 0;
    if (plan_.values[source].is_inlined) source = plan_.values[source].operands[0];
    // A carry's events are written in the step before, by a stage that must not come first.
    const auto carry = std::ranges::find(plan_.carries, source);
    const bool is_carried = carry != plan_.carries.end();
    const Value& events =
        plan_.values[is_carried ? plan_.results[carry - plan_.carries.begin()] : source];
    const bool is_heard =
        events.is_pointwise() && events.varies && is_carried == (events.stage > task.value->stage);
    Task& reader = *std::ranges::find_if(tasks_, [&](const Task& other) {
      return std::ranges::count(other.stage->tallies, task.stage->values.back()) > 0;
    });
    Task& writer = is_heard ? tasks_[events.stage] : reader;
    task.tally = std::make_unique<TallyPush>(task.product, offset, events.size, writer.shares);
    reader.tallies.push_back(&task);
    if (!is_heard) return;
    task.listed_from = is_carried ? 1 : 0;
    writer.listeners.push_back({task.tally.get(), events.slot, task.listed_from});
  }

  /// If only per-synapse products change a carry, it stays within the bounds of the last of them.
  void watch_bounds(size_t position) {
    for (const int id : sole_updates(plan_, position)) {
      tasks_[plan_.values[id].stage].last_bounds = &last_bounds_[position];
    }
  }

  void note_bounds(Task& task) const {
    Product& product = task.product;
    std::string_view bounds;
    if (product.bounds.present()) {  // They are the last operand.
      const int64_t bytes = plan_.values[task.value->operands.back()].bytes();
      bounds = {static_cast<const char*>(product.bounds.data), static_cast<size_t>(bytes)};
    }
    product.is_clipped = !bounds.empty() && bounds == *task.last_bounds;
    *task.last_bounds = bounds;
  }

  void use_team(bool is_wanted) {
    if (is_wanted == (team_ != nullptr)) return;
    team_ = is_wanted ? std::make_unique<Team>(*pool_, team_size_ - 1) : nullptr;
  }

  void bind(Task& task) const {
    for (const Binding& binding : task.bindings) binding.array->data = address_of(binding.start);
    task.product.result = slots_[task.value->slot];
  }

  void run_product(Task& task, int64_t turn) const {
    bind(task);
    if (task.tally)
      return task.tally->begin(turn, task.product, turn >= task.listed_from, team_.get());
    if (task.last_bounds != nullptr) note_bounds(task);
    try {
      cpu::run(task.product, task.scratch, team_ ? team_.get() : pool_);
    } catch (const InvalidArgument& error) {
      if (!task.value->fails_as_nan) throw;
      report_nan(error);
      std::memset(task.product.result, 0xff, task.value->bytes());
    }
  }

  void run_check(const Value& check) const {
    const Value& judged = plan_.values[check.operands[1]];
    check.requirement.check(address_of(start_of(check.operands[0])),
                            address_of(start_of(check.operands[1])), judged.dtype, judged.size);
  }

  void run_loop(const Task& task, int64_t turn) const {
    if (task.shares == 1 || !team_) {
      count_events(task, {0, task.count}, turn);
      for (int64_t index = 0; index < task.shares; ++index) run_share(task, index, turn);
    } else {
      const Team::Body body = [](const void* context, int64_t index, int64_t word) {
        const auto& shared = *static_cast<const Task*>(context);
        shared.run->count_events(shared, share_of(shared.count, shared.shares, index), word);
        shared.run->run_share(shared, index, word);
      };
      team_->share(task.shares, body, &task, turn);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  void count_events(const Task& reader, Span targets, int64_t turn) const {
    for (const Task* push : reader.tallies) {
      try {
        push->tally->count(turn, targets);
      } catch (const std::exception& error) {
        // Every share meets the same errors.
        if (targets.begin != 0 || failure_) continue;
        push->value->fails_as_nan ? report_nan(error) : void(failure_ = std::current_exception());
      }
    }
  }

  void run_share(const Task& task, int64_t index, int64_t turn) const {
    const Span own = share_of(task.count, task.shares, index);
    if (task.stage->kind != Stage::Kind::kPass)
      return task.function(slots_.data(), own.begin, own.end);
    const int64_t blocks = ceil_div(own.size(), kBlockElements);
    for (int64_t k = 0; k < blocks; ++k) {
      const int64_t first = own.begin + (turn % 2 == 1 ? blocks - 1 - k : k) * kBlockElements;
      const Span block{first, std::min(first + kBlockElements, own.end)};
      task.function(slots_.data(), block.begin, block.end);
      for (const Listener& listener : task.listeners) {
        listener.tally->list(turn + listener.steps_ahead,
                             static_cast<const uint8_t*>(slots_[listener.slot]), block, index,
                             k == 0);
      }
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  cpu::Executor* pool_;
  int team_size_ = 1;
  int64_t most_work_ = 0;
  /// Of a tally. Only the calling thread, which runs share 0, touches it.
  mutable std::exception_ptr failure_;

  std::vector<void*> slots_;
  std::vector<Task> tasks_;
  std::vector<std::string> last_bounds_;

  std::vector<Moving> moving_;
  std::vector<std::pair<size_t, size_t>> alternating_;
  std::unique_ptr<Team> team_;  // Last, so that its helpers leave first.
};

CpuLoop::CpuLoop(Plan plan, const std::string& include_directory)
    : plan_(std::move(plan)), functions_(build_stages(plan_, include_directory)) {
  scratch_offsets_.push_back(plan_.scratch_bytes);
  for (const Stage& stage : plan_.stages) {
    const Value& value = plan_.values[stage.values.back()];
    size_t bytes = 0;
    if (value.op == Op::kProduct && !value.is_tally) bytes = cpu::scratch_bytes(product_of(value));
    scratch_offsets_.push_back(scratch_offsets_.back() + ceil_div(bytes, kCacheLine) * kCacheLine);
  }
  scratch_bytes_ = scratch_offsets_.back() + kCacheLine;
}

void CpuLoop::run(const Buffers& buffers, int64_t steps, bool reverse,
                  cpu::Executor* executor) const {
  Run(*this, buffers, executor).run(steps, reverse);
}

}  // namespace ranvier::fuse
