#include "layout/cpu_move.h"
#include "layout/cpu_sum.h"
#include "ranvier/cpu/executor.h"
#include "ranvier/cpu/tuning.h"
#include "ranvier/kernel/abi.h"

namespace ranvier::layout::detail {
namespace {

/// Has `work.run(begin, end)` cover its tiles, in about one task for each kTaskBytes.
template <class Work>
void share(const Work& work, int64_t bytes, const Threads& threads) {
  const int64_t tiles = work.tiles();
  const int64_t tasks = std::min({bytes / kTaskBytes, tiles, cpu::detail::kMaxTasks});
  if (tasks <= 1 || (threads.executor == nullptr && threads.call == nullptr)) {
    return work.run(0, tiles);
  }
  const auto start = [&](int64_t task) {
    return tiles / tasks * task + std::min(task, tiles % tasks);
  };
  auto task = [&](int64_t index) { work.run(start(index), start(index + 1)); };
  if (threads.executor != nullptr) return cpu::parallel_for(threads.executor, tasks, task);
  threads.call->parallel_for(
      threads.call, tasks,
      [](void* body, int64_t index) { (*static_cast<decltype(task)*>(body))(index); }, &task);
}

}  // namespace

void run_on_cpu(Step& step, const Threads& threads, bool streams) {
  int64_t bytes = std::max(step.bits / 8, 1);
  for (int a = 0; a < step.rank; ++a) {
    const Axis& axis = step.axes[a];
    bytes *= step.sums == DType::kNone ? axis.count : axis.count * (axis.wide / axis.narrow);
  }
  if (step.sums != DType::kNone) return share(Summer(step, streams), bytes, threads);
  const Mover mover(step, streams);
  share(mover, mover.shares_bytes() ? 0 : bytes, threads);
}

}  // namespace ranvier::layout::detail
