#include "fuse/cpu/groups.h"

#include <cstring>
#include <utility>

#include "fuse/cpu/run.h"
#include "ranvier/cpu/isa.h"

namespace ranvier::fuse {
namespace {

size_t whole_lines(int64_t bytes) { return ceil_div<size_t>(bytes, 64) * 64; }

/// A worker's part of a pool that has more threads than there are groups.
class Portion final : public cpu::Executor {
 public:
  Portion(cpu::Executor* pool, int64_t workers)
      : pool_(pool), threads_(pool == nullptr ? 1 : pool->threads() / static_cast<int>(workers)) {}

  int threads() const override { return threads_; }
  void schedule(void (*task)(void*), void* data) noexcept override { pool_->schedule(task, data); }

 private:
  cpu::Executor* pool_;
  int threads_;
};

/// Adds `terms` to `sums`, and leaves zeros in their place.
void move_terms(void* terms, void* sums, DType dtype, int64_t count) {
  visit_dtype(dtype, [&]<class T>(TypeTag<T>) {
    if constexpr (!kIsHalf<T>) {
      cpu::detail::with_isa([=](auto /*isa*/) {
        T* __restrict from = static_cast<T*>(terms);
        T* __restrict to = static_cast<T*>(sums);
        for (int64_t i = 0; i < count; ++i) to[i] = op::add(to[i], std::exchange(from[i], T{0}));
      });
    }
  });
}

/// What the workers of one run share.
struct Job {
  const Code& code;
  const Buffers& whole;
  int64_t steps;
  bool reverse;
  Stop stop;

  std::atomic<int64_t> claimed{0};
  /// The groups whose results are in place. Any that is claimed is being run, so this keeps rising.
  std::atomic<int64_t> finished{0};
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed_group = INT64_MAX;

  /// Keeps the exception being handled if it is the first group's, and starts no more groups.
  void fail(int64_t group) {
    claimed = code.plan->trials.value().groups;
    const std::scoped_lock lock(mutex);
    if (group < failed_group) failure = std::current_exception();
    failed_group = std::min(failed_group, group);
  }
};

class Worker {
 public:
  Worker(Job& job, std::byte* scratch, cpu::Executor* executor)
      : job_(job),
        plan_(*job.code.plan),
        trials_(plan_.trials.value()),
        threads_(executor, job.stop),
        run_(job.code, scratch, threads_),
        arguments_(trials_.arguments.size()),
        results_(trials_.results.size()),
        argument_steps_(arguments_.size()),
        result_steps_(results_.size()) {
    scratch += job.code.scratch_bytes;
    for (size_t k = 0; k < results_.size(); ++k) {
      if (trials_.results[k] == Form::kOwn) continue;
      own_.resize(k + 1);
      own_[k] = std::exchange(scratch, scratch + whole_lines(result(k).bytes()));
      if (trials_.results[k] != Form::kPartial) continue;
      if (is_carry(k)) {
        std::memset(own_[k], 0, result(k).bytes());
      } else {
        own_[k] = stacked_.emplace_back(result(k).bytes() * job.steps).data();
      }
    }
  }

  void work() {
    threads_.start();
    while ((group_ = static_cast<int32_t>(job_.claimed++)) < trials_.groups) {
      try {
        aim();
        run_.scan({arguments_, results_, argument_steps_, result_steps_}, job_.steps, job_.reverse);
      } catch (...) {
        job_.fail(group_);
      }
      // A group that has only its own results need not wait for any other.
      if (own_.empty()) continue;
      while (job_.finished.load(std::memory_order_acquire) < group_) std::this_thread::yield();
      hand_in();
      job_.finished.fetch_add(1, std::memory_order_release);
    }
  }

 private:
  const Value& result(size_t k) const { return plan_.values[plan_.results[k]]; }
  bool is_carry(size_t k) const { return k < plan_.carries.size(); }
  bool is_last() const { return group_ + 1 == trials_.groups; }

  /// Points the group's arrays into the whole ones.
  void aim() {
    for (size_t k = 0; k < arguments_.size(); ++k) {
      const auto [source, form] = trials_.arguments[k];
      const int64_t bytes = plan_.values[k].bytes();
      const bool is_own = form == Form::kOwn;
      argument_steps_[k] = is_own ? bytes * trials_.groups : bytes;
      arguments_[k] = source == Trials::kGroupNumber
                          ? static_cast<const void*>(&group_)
                          : static_cast<const std::byte*>(job_.whole.arguments[source]) +
                                (is_own ? bytes * group_ : 0);
    }
    for (size_t k = 0; k < results_.size(); ++k) {
      const Form form = trials_.results[k];
      const int64_t bytes = result(k).bytes();
      auto* whole = static_cast<std::byte*>(job_.whole.results[k]);
      if (form == Form::kOwn) {
        results_[k] = whole + bytes * group_;
        result_steps_[k] = bytes * trials_.groups;
        continue;
      }
      // Of a whole output, only the last group's is kept.
      const bool is_kept = form == Form::kWhole && !is_carry(k) && is_last();
      results_[k] = is_kept ? whole : own_[k];
      result_steps_[k] = is_kept || form == Form::kPartial ? bytes : 0;
      if (form == Form::kPartial && is_carry(k) && group_ > 0) {
        arguments_[plan_.carries[k]] = own_[k];
      }
    }
  }

  void hand_in() const {
    for (size_t k = 0; k < results_.size(); ++k) {
      void* whole = job_.whole.results[k];
      if (trials_.results[k] == Form::kPartial) {
        const int64_t slices = is_carry(k) ? 1 : job_.steps;
        if (group_ == 0) {
          std::fill_n(static_cast<std::byte*>(whole), result(k).bytes() * slices, std::byte{0});
        }
        move_terms(own_[k], whole, result(k).dtype, result(k).size * slices);
      } else if (trials_.results[k] == Form::kWhole && is_carry(k) && is_last()) {
        std::copy_n(own_[k], result(k).bytes(), static_cast<std::byte*>(whole));
      }
    }
  }

  Job& job_;
  const Plan& plan_;
  const Trials& trials_;
  Threads threads_;
  Run run_;
  int32_t group_ = 0;
  std::vector<const void*> arguments_;
  std::vector<void*> results_;
  std::vector<int64_t> argument_steps_, result_steps_;
  /// The worker's memory for each result that is not the group's own.
  std::vector<std::byte*> own_;
  std::vector<std::vector<std::byte>> stacked_;
};

}  // namespace

size_t bytes_per_worker(const Code& code) {
  const Plan& plan = *code.plan;
  size_t bytes = code.scratch_bytes + 64;
  for (size_t k = 0; k < plan.results.size(); ++k) {
    if (plan.trials.value().results[k] != Form::kOwn)
      bytes += whole_lines(plan.values[plan.results[k]].bytes());
  }
  return bytes;
}

void run_groups(const Code& code, const Buffers& buffers, std::span<std::byte> scratch,
                int64_t steps, bool reverse, cpu::Executor* executor, Stop stop) {
  const Trials& trials = code.plan->trials.value();
  const size_t each = bytes_per_worker(code);
  const int64_t workers =
      std::min<int64_t>({trials.groups, static_cast<int64_t>(scratch.size() / each),
                         executor == nullptr ? 1 : std::max(executor->threads(), 1)});
  Job job{code, buffers, steps, reverse, stop};
  cpu::parallel_for(executor, workers, [&](int64_t k) {
    if (job.claimed >= trials.groups) return;
    Portion portion(executor, workers);
    Worker(job, &scratch[k * each], portion.threads() > 1 ? &portion : nullptr).work();
  });
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace ranvier::fuse
