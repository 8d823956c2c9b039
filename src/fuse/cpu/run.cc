#include "fuse/cpu/run.h"

#include <cstdio>
#include <cstring>
#include <map>

#include "fuse/cpu/groups.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::fuse {
namespace {

void report_nan(const std::exception& error) {
  static std::atomic_flag is_reported;
  if (is_reported.test_and_set()) return;
  std::fprintf(stderr, "Ranvier: a shard's fused product is NaN, because %s\n", error.what());
}

void copy_carry(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && target != source) std::memcpy(target, source, bytes);
}

}  // namespace

Run::Run(const Code& code, std::byte* scratch, Threads& threads)
    : plan_(*code.plan),
      scratch_(scratch),
      threads_(threads),
      slots_(plan_.slots.size()),
      tasks_(plan_.stages.size()),
      clippings_(plan_.carries.size()) {
  for (size_t k = 0; k < slots_.size(); ++k) {
    const Slot& slot = plan_.slots[k];
    slots_[k] = scratch + slot.offset;
    if (slot.kind == Slot::Kind::kSpare) alternating_.emplace_back(k, slot.index);
  }
  for (size_t k = 0; k < tasks_.size(); ++k) {
    Task& task = tasks_[k];
    task.run = this;
    task.stage = &plan_.stages[k];
    task.value = &plan_.values[task.stage->purpose()];
    task.function = code.stages[k].function;
    task.numbers = code.stages[k].numbers.data();
    task.scratch = {scratch + code.stages[k].offset, code.stages[k].bytes};
    if (task.stage->is_generated()) set_up_loop(task);
    if (task.stage->kind == Stage::Kind::kProduct) set_up_product(task);
    if (task.stage->kind == Stage::Kind::kRegions) set_up_regions(task, code.stages[k]);
    if (task.stage->kind == Stage::Kind::kVisit) {
      task.visitor = std::make_unique<Visitor>(plan_, *task.value, code.stages[k].regions[0]);
    }
    if (task.stage->kind == Stage::Kind::kCall) set_up_call(task);
  }
  share_alike();
  for (Task& task : tasks_) {
    if (task.value->is_counted) set_up_tally(task);
  }
  for (size_t k = 0; k < plan_.carries.size(); ++k) {
    for (const int id : sole_updates(plan_, k)) {
      tasks_[plan_.values[id].stage].clipping = &clippings_[k];
    }
  }
}

void Run::set_up_loop(Task& task) {
  const Stage& stage = *task.stage;
  task.count = stage.kind == Stage::Kind::kReduction ? task.value->size : stage.size;
  if (stage.kind == Stage::Kind::kScatter) return;
  int64_t work = stage.size * kOperationsPerVisit;
  for (const int id : stage.values) work += stage.size * plan_.values[id].operations();
  task.shares = threads_.plan_shares(task.count, work, stage.varies);
}

/// Passes of one size mostly touch the same arrays. If a light one ran on one thread beside a
/// shared one, those arrays would cross between the caches twice in every step.
void Run::share_alike() {
  const auto is_pass = [](const Task& task) {
    return task.stage->kind == Stage::Kind::kPass && task.stage->varies;
  };
  std::map<int64_t, int64_t> most;
  for (const Task& task : tasks_) {
    if (is_pass(task) && task.shares > 1)
      most[task.count] = std::max(most[task.count], task.shares);
  }
  for (Task& task : tasks_) {
    if (is_pass(task) && most.contains(task.count)) task.shares = most[task.count];
  }
}

void Run::set_up_product(Task& task) const {
  const Value& value = *task.value;
  task.product = product_of(value);
  if (value.is_cleared) std::memset(slots_[value.slot], 0, plan_.slots[value.slot].bytes);
  // A product that reads its whole matrix is shared among the team too.
  const bool has_events =
      is_sparse(value.product.by_row.reading) || is_sparse(value.product.by_col.reading);
  if (!has_events) threads_.plan_shares(INT64_MAX, work_of(value), value.varies);
  size_t position = value.bases();
  for (ArrayRef* array : arrays_of(task.product)) {
    task.bindings.push_back({array, start_of(value.operands[position++])});
  }
}

void Run::set_up_tally(Task& task) {
  const auto [source, offset] = plan_.source_of(task.value->operand_for(Field::kByRow));
  // A carry's events are written in the step before, by a stage that must not come first.
  const auto carry = std::ranges::find(plan_.carries, source);
  const bool is_carried = carry != plan_.carries.end();
  const Value& events =
      plan_.values[is_carried ? plan_.results[carry - plan_.carries.begin()] : source];
  const bool is_heard =
      events.is_pointwise() && events.varies && is_carried == (events.stage > task.value->stage);
  Task& reader = *std::ranges::find_if(tasks_, [&](const Task& other) {
    return std::ranges::count(other.stage->tallies, task.stage->purpose()) > 0;
  });
  Task& writer = is_heard ? tasks_[events.stage] : reader;
  task.tally = std::make_unique<TallyPush>(task.product, offset, events.size, writer.shares);
  reader.tallies.push_back(&task);
  if (!is_heard) return;
  task.listed_from = is_carried ? 1 : 0;
  writer.listeners.push_back({task.tally.get(), events.slot, task.listed_from});
}

void Run::set_up_regions(Task& task, const Code::OfStage& code) const {
  std::byte* scratch = task.scratch.data();
  const size_t carries = task.value->bases();
  size_t next = carries;
  for (size_t k = 0; k < code.regions.size(); ++k) {
    Region& region = task.regions.emplace_back();
    region.code = &code.regions[k];
    if (!region.code->plan->trials)
      region.run = std::make_unique<Run>(*region.code, scratch, threads_);
    scratch += region.code->total_bytes;
    const size_t count = task.value->regions[k].count_arguments();
    for (size_t own = 0; own < count; ++own) {
      region.starts.push_back(start_of(task.value->operands[own < carries ? own : next++]));
    }
    region.arguments.resize(count);
    region.results.resize(task.stage->values.size() - 1);
  }
}

void Run::set_up_call(Task& task) const {
  const Call& call = task.value->call;
  task.routine = &routine_named(call.routine);
  Invocation& own = task.invocation;
  own.settings = call.settings;
  for (const Call::Array& x : call.inputs) own.inputs.push_back({nullptr, x.shape, x.dtype});
  for (const Call::Array& x : call.outputs) own.outputs.push_back({nullptr, x.shape, x.dtype});
  threads_.plan_shares(INT64_MAX, work_of(*task.value), task.value->varies);
}

Run::Start Run::start_of(int id) const {
  const auto [source, offset] = plan_.source_of(id);
  return {plan_.values[source].slot, offset * size_of(plan_.values[id].dtype)};
}

uint8_t* Run::address_of(Start start) const {
  return static_cast<uint8_t*>(slots_[start.slot]) + start.offset;
}

void Run::scan(const Buffers& buffers, int64_t steps, bool reverse) {
  begin(buffers);
  int64_t own = 0;
  int64_t whole = 0;
  for (const Moving& array : moving_) {
    own += plan_.slots[array.slot].bytes;
    whole += array.bytes;
  }
  const bool fetches = own < whole && own <= kMostFetchedSlices && steps > kCachedSlices / whole;
  ahead_ = !fetches ? 0 : reverse ? -1 : 1;
  for (int64_t turn = 0; turn < steps; ++turn) step(turn, reverse ? steps - 1 - turn : turn);
  end(buffers);
}

void Run::repeat(const Buffers& buffers) {
  begin(buffers);
  for (int64_t turn = 0; *address_of({plan_.carries[0], 0}) != 0; ++turn) step(turn, 0);
  end(buffers);
}

void Run::begin(const Buffers& buffers) {
  moving_.clear();
  for (size_t k = 0; k < slots_.size(); ++k) {
    const Slot& slot = plan_.slots[k];
    const bool is_argument = slot.kind == Slot::Kind::kArgument;
    const bool is_output = slot.kind == Slot::Kind::kOutput;
    slots_[k] = is_argument ? const_cast<void*>(buffers.arguments[k])
                : is_output ? buffers.results[slot.index]
                            : scratch_ + slot.offset;
    if (is_output || (is_argument && plan_.values[k].op == Op::kSliced)) {
      const auto steps = is_output ? buffers.result_steps : buffers.argument_steps;
      moving_.push_back(
          {k, static_cast<std::byte*>(slots_[k]), steps.empty() ? slot.bytes : steps[slot.index]});
    }
  }
  for (size_t k = 0; k < plan_.carries.size(); ++k) {
    void*& carry = slots_[plan_.carries[k]];
    copy_carry(buffers.results[k], carry, plan_.slots[plan_.carries[k]].bytes);
    carry = buffers.results[k];
    clippings_[k].forget();
  }
  for (Task& task : tasks_) {
    if (!task.tally) continue;
    bind(task);
    task.tally->bind(task.product);
  }
}

void Run::step(int64_t turn, int64_t index) {
  for (const Moving& array : moving_) slots_[array.slot] = array.start + index * array.bytes;
  for (Task& task : tasks_) {
    if (turn > 0 && !task.stage->varies) continue;
    if (ahead_ != 0) fetch_ahead(&task - tasks_.data());
    if (task.function != nullptr) {
      run_loop(task, turn);
    } else if (task.stage->kind == Stage::Kind::kProduct) {
      run_product(task, turn);
    } else if (task.stage->kind == Stage::Kind::kCheck) {
      run_check(*task.value);
    } else if (task.stage->kind == Stage::Kind::kVisit) {
      run_visit(task);
    } else if (task.stage->kind == Stage::Kind::kCall) {
      run_call(task);
    } else {
      run_regions(task);
    }
  }
  for (const auto& [spare, carry] : alternating_) std::swap(slots_[spare], slots_[carry]);
  threads_.end_step();
}

/// A group's slices lie far apart, where the processor does not look ahead. Each stage asks for its
/// share of the next step's.
void Run::fetch_ahead(int64_t stage) const {
  for (const Moving& array : moving_) {
    const int64_t lines = ceil_div<int64_t>(plan_.slots[array.slot].bytes, 64);
    const uintptr_t next = cpu::detail::address_of(slots_[array.slot], ahead_, array.bytes);
    const Span own{lines * stage / std::ssize(tasks_), lines * (stage + 1) / std::ssize(tasks_)};
    for (int64_t line = own.begin; line < own.end; ++line) cpu::detail::prefetch(next + 64 * line);
  }
}

void Run::end(const Buffers& buffers) {
  for (size_t k = 0; k < plan_.carries.size(); ++k) {
    const int carry = plan_.carries[k];
    copy_carry(buffers.results[k], slots_[carry], plan_.slots[carry].bytes);
  }
}

void Run::bind(Task& task) const {
  for (const Binding& binding : task.bindings) binding.array->data = address_of(binding.start);
  task.product.result = slots_[task.value->slot];
}

/// Lets a dense push skip the zeros among its values, such as spikes that are floats.
void Run::note_finite(Task& task) const {
  Product& product = task.product;
  if (product.matrix.format != Format::kDense || product.primitive != Primitive::kPush ||
      product.by_row.reading != Reading::kValues) {
    return;
  }
  const Value& weights = plan_.values[task.value->operand_for(Field::kWeights)];
  product.has_finite_weights =
      !weights.varies && cpu::all_finite(product.matrix.weights.data, weights.dtype, weights.size,
                                         threads_.executor());
}

void Run::run_product(Task& task, int64_t turn) const {
  bind(task);
  if (task.tally) {
    return task.tally->begin(turn, task.product, turn >= task.listed_from, threads_.team());
  }
  if (task.clipping != nullptr) task.clipping->before(plan_, *task.value, task.product);
  if (turn == 0) note_finite(task);
  try {
    cpu::run(task.product, task.scratch, threads_.executor());
    if (task.clipping != nullptr) task.clipping->after(task.product, threads_.executor());
  } catch (const InvalidArgument& error) {
    if (!task.value->fails_as_nan) throw;
    report_nan(error);
    std::memset(task.product.result, 0xff, task.value->bytes());
  }
}

void Run::run_check(const Value& check) const {
  const Value& judged = plan_.values[check.operands[1]];
  check.requirement.check(address_of(start_of(check.operands[0])),
                          address_of(start_of(check.operands[1])), judged.dtype, judged.size);
}

void Run::run_regions(Task& task) const {
  const Value& value = *task.value;
  int32_t chosen = 0;
  if (value.op == Op::kBranch) {
    std::memcpy(&chosen, address_of(start_of(value.operands.back())), sizeof(chosen));
  }
  Region& region = task.regions[std::clamp<int64_t>(chosen, 0, std::ssize(task.regions) - 1)];
  std::ranges::transform(region.starts, region.arguments.begin(),
                         [&](Start start) { return address_of(start); });
  for (size_t k = 0; k < region.results.size(); ++k) {
    region.results[k] = slots_[plan_.values[task.stage->values[k + 1]].slot];
  }
  const Buffers buffers{region.arguments, region.results};
  if (!region.run) {
    return run_groups(*region.code, buffers, task.scratch, value.length, value.reverse,
                      threads_.executor(), threads_.stop());
  }
  if (value.op == Op::kWhile) return region.run->repeat(buffers);
  region.run->scan(buffers, value.op == Op::kScan ? value.length : 1, value.reverse);
}

void Run::run_visit(Task& task) const {
  const Value& value = *task.value;
  std::ranges::transform(value.operands, task.visitor->operands().begin(),
                         [&](int id) { return address_of(start_of(id)); });
  try {
    task.visitor->run(threads_.executor());
  } catch (const InvalidArgument& error) {
    if (!value.fails_as_nan) throw;
    report_nan(error);
    for (size_t k = 0; k < value.bases(); ++k) {
      const Value& changed = plan_.values[value.operands[k]];
      if (is_floating(changed.dtype)) std::memset(slots_[changed.slot], 0xff, changed.bytes());
    }
  }
}

void Run::run_call(Task& task) const {
  const Value& value = *task.value;
  Invocation& own = task.invocation;
  for (size_t k = 0; k < own.inputs.size(); ++k) {
    own.inputs[k].data = address_of(start_of(value.operands[value.call.inputs[k].position]));
  }
  for (size_t k = 0; k < own.outputs.size(); ++k) {
    const int result = task.stage->values[1 + value.call.outputs[k].position];
    own.outputs[k].data = slots_[plan_.values[result].slot];
  }
  own.executor = threads_.executor();
  (*task.routine)(own);
}

void Run::run_loop(const Task& task, int64_t turn) const {
  if (task.shares == 1 || threads_.team() == nullptr) {
    count_events(task, {0, task.count}, turn);
    for (int64_t index = 0; index < task.shares; ++index) run_share(task, index, turn);
  } else {
    const Team::Body body = [](const void* context, int64_t index, int64_t word) {
      const auto& shared = *static_cast<const Task*>(context);
      shared.run->count_events(shared, share_of(shared.count, shared.shares, index), word);
      shared.run->run_share(shared, index, word);
    };
    threads_.team()->share(task.shares, body, &task, turn);
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Run::count_events(const Task& reader, Span targets, int64_t turn) const {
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

void Run::run_share(const Task& task, int64_t index, int64_t turn) const {
  const Span own = share_of(task.count, task.shares, index);
  if (task.stage->kind != Stage::Kind::kPass) {
    return task.function(slots_.data(), task.numbers, own.begin, own.end);
  }
  const int64_t blocks = ceil_div(own.size(), kBlockElements);
  for (int64_t k = 0; k < blocks; ++k) {
    const int64_t first = own.begin + (turn % 2 == 1 ? blocks - 1 - k : k) * kBlockElements;
    const Span block{first, std::min(first + kBlockElements, own.end)};
    task.function(slots_.data(), task.numbers, block.begin, block.end);
    for (const Listener& listener : task.listeners) {
      listener.tally->list(turn + listener.steps_ahead,
                           static_cast<const uint8_t*>(slots_[listener.slot]), block, index,
                           k == 0);
    }
  }
}

}  // namespace ranvier::fuse
