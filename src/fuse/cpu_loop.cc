// Builds a plan's stages and runs them, step after step.
#include "fuse/cpu_loop.h"

#include <cfenv>
#include <cstdio>
#include <cstring>
#include <optional>

#include "fuse/cpu_tally.h"
#include "fuse/cpu_team.h"
#include "fuse/emit.h"
#include "fuse/tuning.h"
#include "ranvier/compiler.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"
#include "ranvier/kernel/tensor.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ranvier::fuse {
namespace {

using cpu::detail::kCacheLine;

std::vector<StageFunction> build_stages(const Plan& plan, const std::string& include_directory) {
  jit::BuildRequest request{.name = "fused_scan",
                            .sources = {{emit_cpu(plan), ""}},
                            .functions = {{"stages", std::vector<std::string>{"ret"}}}};
  // Without contraction, an element's value does not depend on the vector width or on its place in
  // a thread's share.
  request.compile_flags = {"-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"};
  if (cpu::current_isa() == cpu::Isa::kAvx2) request.compile_flags.emplace_back("-march=x86-64-v3");
  if (cpu::current_isa() == cpu::Isa::kAvx512) {
    request.compile_flags.emplace_back("-march=x86-64-v4");
    request.compile_flags.emplace_back("-mprefer-vector-width=512");
  }
  std::vector<StageFunction> functions(plan.stages.size());
  const int64_t count = std::ssize(functions);
  const kernel::Tensor table(static_cast<void*>(functions.data()), &count, 1,
                             kernel::DType::UInt64);
  jit::build(request, include_directory).call("stages", {}, {table});
  return functions;
}

Product product_of(const Value& value) {
  Product product = value.product;
  product.accumulate |= value.is_cleared;
  return product;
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

class CpuLoop::Run {
 public:
  Run(const CpuLoop& loop, const Buffers& buffers, cpu::Executor* executor)
      : plan_(loop.plan_),
        buffers_(buffers),
        executor_(executor),
        slots_(plan_.slots.size()),
        tasks_(plan_.stages.size()) {
    cpu::detail::Resources resources{buffers.scratch};
    auto* scratch = resources.take<std::byte>(static_cast<int64_t>(loop.scratch_offsets_.back()));
    place_slots(scratch);
    for (size_t k = 0; k < tasks_.size(); ++k) {
      Task& task = tasks_[k];
      task.stage = &plan_.stages[k];
      task.value = &plan_.values[task.stage->values.back()];
      task.function = loop.functions_[k];
      task.scratch = {scratch + loop.scratch_offsets_[k], scratch + loop.scratch_offsets_[k + 1]};
      task.function == nullptr ? set_up_product(task) : set_up_loop(task);
    }
    for (Task& task : tasks_) {
      if (task.value->is_tally) set_up_tally(task);
    }
  }

  void run(int64_t steps, bool reverse) {
    const FlushedSubnormals flushed;
    std::optional<Team> team;
    if (steps > 0 && team_size_ > 1) executor_ = team_ = &team.emplace(*executor_, team_size_ - 1);
    for (int64_t k = 0; k < steps; ++k) {
      const int64_t step = reverse ? steps - 1 - k : k;
      for (const Moving& array : moving_) slots_[array.slot] = array.start + step * array.bytes;
      for (Task& task : tasks_) {
        if (k > 0 && !task.stage->varies) continue;
        task.function == nullptr ? run_product(task) : run_loop(task, k % 2 == 1);
      }
      for (const auto& [spare, carry] : alternating_) std::swap(slots_[spare], slots_[carry]);
    }
    for (size_t k = 0; k < plan_.carries.size(); ++k) fill_result(k, slots_[plan_.carries[k]]);
  }

 private:
  struct Binding {
    ArrayRef* array;
    int slot;
    int64_t offset;
  };

  /// A tally whose events a pass writes, into that slot.
  struct Listener {
    TallyPush* tally;
    int slot;
  };

  /// A stage, ready to run.
  struct Task {
    const Stage* stage = nullptr;
    const Value* value = nullptr;  // The stage's last.
    StageFunction function = nullptr;
    int64_t count = 0;
    int64_t shares = 1;
    Product product;
    std::vector<Binding> bindings;
    std::span<std::byte> scratch;
    std::optional<TallyPush> tally;
    std::vector<Listener> listeners;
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
    if (stage.kind == Stage::Kind::kScatter || executor_ == nullptr) return;
    const int64_t work = stage.size * (std::ssize(stage.values) + kOperationsPerVisit);
    const int64_t most = std::min<int64_t>(task.count, executor_->threads());
    task.shares = std::max<int64_t>(1, std::min(work / kShareOperations, most));
    team_size_ = std::max(team_size_, static_cast<int>(task.shares));
    for (const int id : stage.values) {
      for (const Read& read : plan_.values[id].reads) {
        const Value& source = plan_.values[read.value];
        if (source.is_tally) tasks_[source.stage].shares = task.shares;
      }
    }
  }

  void set_up_product(Task& task) const {
    const Value& value = *task.value;
    task.product = product_of(value);
    if (value.is_cleared) std::memset(slots_[value.slot], 0, plan_.slots[value.slot].bytes);
    size_t position = value.has_base() ? 1 : 0;
    for (ArrayRef* array : arrays_of(task.product)) {
      const Value& operand = plan_.values[value.operands[position++]];
      const Value& stored = operand.is_inlined ? plan_.values[operand.operands[0]] : operand;
      const int64_t offset = operand.is_inlined ? operand.layout.offset : 0;
      task.bindings.push_back({array, stored.slot, offset * size_of(operand.dtype)});
    }
    bind(task);
  }

  void set_up_tally(Task& task) {
    int source = task.value->operands.back();
    const int64_t offset = plan_.values[source].is_inlined ? plan_.values[source].layout.offset : 0;
    if (plan_.values[source].is_inlined) source = plan_.values[source].operands[0];
    // A carry's events are written in the step before, by a stage that must not come first.
    const auto carry = std::ranges::find(plan_.carries, source);
    const bool is_carried = carry != plan_.carries.end();
    const Value& events =
        plan_.values[is_carried ? plan_.results[carry - plan_.carries.begin()] : source];
    const bool is_heard =
        events.is_pointwise() && events.varies && is_carried == (events.stage > task.value->stage);
    TallyPush& tally =
        task.tally.emplace(task.product, task.scratch, offset, events.size,
                           is_heard ? tasks_[events.stage].shares : task.shares, task.shares);
    if (is_heard) tasks_[events.stage].listeners.push_back({&tally, events.slot});
  }

  void bind(Task& task) const {
    for (const Binding& binding : task.bindings) {
      binding.array->data = static_cast<std::byte*>(slots_[binding.slot]) + binding.offset;
    }
    task.product.result = slots_[task.value->slot];
  }

  void run_product(Task& task) const {
    bind(task);
    try {
      task.tally ? task.tally->run(team_) : cpu::run(task.product, task.scratch, executor_);
    } catch (const InvalidArgument& error) {
      if (!task.value->fails_as_nan) throw;
      static std::atomic_flag is_reported;
      if (!is_reported.test_and_set()) {
        std::fprintf(stderr, "Ranvier: a shard's fused product is NaN, because %s\n", error.what());
      }
      if (task.tally) return task.tally->fill_with_nan();
      std::memset(task.product.result, 0xff, task.value->bytes());
    }
  }

  void run_loop(const Task& task, bool is_backwards) const {
    share(team_, task.shares, [&](int64_t index) {
      const Span own = share_of(task.count, task.shares, index);
      if (task.stage->kind != Stage::Kind::kPass)
        return task.function(slots_.data(), own.begin, own.end);
      const int64_t blocks = ceil_div(own.size(), kBlockElements);
      for (int64_t k = 0; k < blocks; ++k) {
        const int64_t first = own.begin + (is_backwards ? blocks - 1 - k : k) * kBlockElements;
        const Span block{first, std::min(first + kBlockElements, own.end)};
        task.function(slots_.data(), block.begin, block.end);
        for (const Listener& listener : task.listeners)
          listener.tally->list(static_cast<const uint8_t*>(slots_[listener.slot]), block, index);
      }
    });
  }

  const Plan& plan_;
  const Buffers& buffers_;
  cpu::Executor* executor_;
  int team_size_ = 1;
  Team* team_ = nullptr;

  std::vector<void*> slots_;
  std::vector<Task> tasks_;

  std::vector<Moving> moving_;
  std::vector<std::pair<size_t, size_t>> alternating_;
};

CpuLoop::CpuLoop(Plan plan, const std::string& include_directory)
    : plan_(std::move(plan)), functions_(build_stages(plan_, include_directory)) {
  scratch_offsets_.push_back(plan_.scratch_bytes);
  for (const Stage& stage : plan_.stages) {
    const Value& value = plan_.values[stage.values.back()];
    size_t bytes = 0;
    if (value.op == Op::kProduct)
      bytes = (value.is_tally ? TallyPush::scratch_bytes : cpu::scratch_bytes)(product_of(value));
    scratch_offsets_.push_back(scratch_offsets_.back() + ceil_div(bytes, kCacheLine) * kCacheLine);
  }
  scratch_bytes_ = scratch_offsets_.back() + kCacheLine;
}

void CpuLoop::run(const Buffers& buffers, int64_t steps, bool reverse,
                  cpu::Executor* executor) const {
  Run(*this, buffers, executor).run(steps, reverse);
}

}  // namespace ranvier::fuse
