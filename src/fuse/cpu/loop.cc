#include "fuse/cpu/loop.h"

#include <cfenv>

#include "fuse/cpu/groups.h"
#include "fuse/cpu/pages.h"
#include "fuse/cpu/run.h"
#include "ranvier/cpu/scratch.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ranvier::fuse {
namespace {

using cpu::detail::kCacheLine;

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

size_t scratch_bytes_of(const Plan& plan) { return lay_out(plan).total_bytes + kCacheLine; }

CpuLoop::CpuLoop(const Program& program, const std::string& include_directory)
    : plan_(std::make_unique<Plan>(make_plan(program))),
      code_(build_code(*plan_, include_directory)) {}

size_t CpuLoop::scratch_bytes() const { return code_.total_bytes + kCacheLine; }

size_t CpuLoop::least_scratch_bytes() const {
  return (plan_->trials ? bytes_per_worker(code_) : code_.scratch_bytes) + kCacheLine;
}

void CpuLoop::run(const Buffers& buffers, std::span<std::byte> scratch, int64_t steps, bool reverse,
                  cpu::Executor* executor, Stop stop) const {
  const int64_t groups = plan_->trials ? plan_->trials->groups : 1;
  for (size_t k = plan_->carries.size(); k < plan_->results.size(); ++k) {
    const bool is_cut = plan_->trials && plan_->trials->results[k] == Form::kOwn;
    const int64_t slice = plan_->values[plan_->results[k]].bytes() * (is_cut ? groups : 1);
    ask_for_huge_pages(buffers.results[k], steps * slice);
  }
  ask_for_huge_pages(scratch.data(), scratch.size());
  const FlushedSubnormals flushed;
  const size_t bytes = scratch.size() - kCacheLine;
  std::byte* aligned = cpu::detail::Resources{scratch}.take<std::byte>(static_cast<int64_t>(bytes));
  if (plan_->trials)
    return run_groups(code_, buffers, {aligned, bytes}, steps, reverse, executor, stop);
  Threads threads(executor, stop);
  for (int id = 0; id < std::ssize(buffers.arguments); ++id) {
    const Value& argument = plan_->values[id];
    if (argument.op == Op::kConstant) threads.pager().add(buffers.arguments[id], argument.bytes());
  }
  for (size_t k = 0; k < plan_->carries.size(); ++k) {
    threads.pager().add(buffers.results[k], plan_->values[plan_->carries[k]].bytes());
  }
  Run run(code_, aligned, threads);
  if (steps > 0) threads.start();
  run.scan(buffers, steps, reverse);
}

}  // namespace ranvier::fuse
