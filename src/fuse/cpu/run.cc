#include "fuse/cpu/run.h"

#include <cstring>
#include <map>
#include <utility>

#include "fuse/cpu/groups.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::fuse {
namespace {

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
    task.stage = &plan_.stages[k];
    task.value = &plan_.values[task.stage->purpose()];
    task.scratch = {scratch + code.stages[k].offset, code.stages[k].bytes};
    if (task.stage->is_generated()) {
      task.sweep =
          task.stage->continues ? &sweeps_.back() : &sweeps_.emplace_back(code, k, slots_, threads);
    }
    if (task.stage->kind == Stage::Kind::kProduct) set_up_product(task);
    if (task.stage->kind == Stage::Kind::kRegions) set_up_regions(task, code.stages[k]);
    if (task.stage->kind == Stage::Kind::kVisit) {
      task.visitor = std::make_unique<Visitor>(plan_, *task.value, code.stages[k].regions[0]);
    }
    if (task.stage->kind == Stage::Kind::kCall) set_up_call(task);
  }
  share_alike();
  for (Task& task : tasks_) {
    if (task.value->is_counted) {
      set_up_tally(task);
    } else if (task.value->is_cleared && SparseSums::suits(task.product)) {
      set_up_sums(task);
    }
  }
  for (size_t k = 0; k < tasks_.size(); ++k) {
    if (tasks_[k].visitor && tasks_[k].stage->varies) find_countable(k);
  }
  for (size_t k = 0; k < plan_.carries.size(); ++k) {
    for (const int id : sole_updates(plan_, k)) {
      tasks_[plan_.values[id].stage].clipping = &clippings_[k];
    }
  }
}

/// Passes of one size mostly touch the same arrays. If a light one ran on one thread beside a
/// shared one, those arrays would cross between the caches twice in every step.
void Run::share_alike() {
  std::map<int64_t, int64_t> most;
  for (const Sweep& sweep : sweeps_) {
    if (sweep.is_repeated_pass() && sweep.shares() > 1)
      most[sweep.size()] = std::max(most[sweep.size()], sweep.shares());
  }
  for (Sweep& sweep : sweeps_) {
    const bool is_alike = sweep.is_repeated_pass() && most.contains(sweep.size());
    sweep.cut_into(is_alike ? most[sweep.size()] : sweep.shares());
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

/// Events that no pass writes are listed in so many `shares`.
void Run::set_up_lists(Task& task, int64_t shares) {
  const auto [source, offset] = plan_.source_of(task.value->operand_for(Field::kByRow));
  // A carry's events are written in the step before, by a stage that must not come first.
  const auto carry = std::ranges::find(plan_.carries, source);
  const bool is_carried = carry != plan_.carries.end();
  const Value& events =
      plan_.values[is_carried ? plan_.results[carry - plan_.carries.begin()] : source];
  const bool is_heard =
      events.is_pointwise() && events.varies && is_carried == (events.stage > task.value->stage);
  std::vector<Span> sources(shares);
  for (int64_t k = 0; k < shares; ++k) sources[k] = share_of(events.size, shares, k);
  if (is_heard) sources = tasks_[events.stage].sweep->shares_of(events.stage);
  task.lists = std::make_unique<EventLists>(task.product.matrix.rows, offset, sources);
  if (!is_heard) return;
  task.listed_from = is_carried ? 1 : 0;
  tasks_[events.stage].sweep->add_listener(events.stage,
                                           {task.lists.get(), events.slot, task.listed_from});
}

void Run::set_up_tally(Task& task) {
  const auto reads_it = [&](const Stage& stage) {
    return std::ranges::count(stage.tallies, task.stage->purpose()) > 0;
  };
  const size_t reader = std::ranges::find_if(plan_.stages, reads_it) - plan_.stages.begin();
  Sweep& sweep = *tasks_[reader].sweep;
  set_up_lists(task, sweep.shares());
  task.tally = std::make_unique<TallyPush>(*task.lists, sweep.shares());
  sweep.add_tally(reader, *task.tally, task.value->fails_as_nan);
}

void Run::set_up_sums(Task& task) {
  const int id = task.stage->purpose();
  const auto reader = std::ranges::find_if(
      plan_.stages, [&](const Stage& stage) { return std::ranges::count(stage.clears, id) > 0; });
  const auto k = static_cast<int>(reader - plan_.stages.begin());
  const auto reads_elsewhere = [&](const Value& other) {
    return other.stage != k && std::ranges::count(other.reads, id, &Read::value) > 0;
  };
  Sweep& sweep = *tasks_[k].sweep;
  const auto is_aligned = [](Span share) {
    return share.size() == 0 || share.begin % SparseSums::kLine == 0;
  };
  const auto varies = [&](Field field) {
    return field_of(task.product, field).present() &&
           plan_.values[task.value->operand_for(field)].varies;
  };
  if (varies(Field::kIndices) || varies(Field::kIndptr) ||
      reader->position % SparseSums::kLine != 0 ||
      std::ranges::any_of(plan_.values, reads_elsewhere) ||
      !std::ranges::all_of(sweep.shares_of(k), is_aligned)) {
    return;
  }
  set_up_lists(task, sweep.shares());
  task.sums = std::make_unique<SparseSums>(task.product);
  sweep.add_sums(k, *task.sums, task.value->slot);
}

void Run::find_countable(size_t visit) {
  Sweep* first = nullptr;
  for (const Task& task : std::span(tasks_).subspan(visit)) {
    for (const int id : task.stage->tallies) {
      if (first == nullptr) first = task.sweep;
      if (task.sweep == first && std::cmp_greater(plan_.values[id].stage, visit)) return;
    }
  }
  tasks_[visit].countable = first;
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
    if (!task.lists) continue;
    bind(task);
    task.lists->bind(task.product.matrix);
    if (task.tally) task.tally->bind(task.product);
  }
}

void Run::step(int64_t turn, int64_t index) {
  for (const Moving& array : moving_) slots_[array.slot] = array.start + index * array.bytes;
  for (size_t k = 0; k < tasks_.size(); ++k) {
    Task& task = tasks_[k];
    if (turn > 0 && !task.stage->varies) continue;
    if (ahead_ != 0) fetch_ahead(static_cast<int64_t>(k));
    if (task.sweep != nullptr) {
      const bool is_counted = task.sweep == counted_;
      if (is_counted) counted_ = nullptr;
      if (!task.stage->continues) task.sweep->run(turn, threads_.team(), is_counted);
    } else if (task.stage->kind == Stage::Kind::kProduct) {
      run_product(task, turn);
    } else if (task.stage->kind == Stage::Kind::kCheck) {
      run_check(*task.value);
    } else if (task.stage->kind == Stage::Kind::kVisit) {
      k = run_visits(k, turn) - 1;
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
  if (task.lists && turn < task.listed_from) {
    task.lists->list_all(turn, task.product.by_row.array.data, threads_.team());
  }
  if (task.tally) return task.tally->begin(task.product);
  if (task.sums && !task.sums->begin(task.product, *task.lists, turn)) return;
  if (task.clipping != nullptr) task.clipping->before(plan_, *task.value, task.product);
  if (turn == 0) note_finite(task);
  try {
    cpu::run(task.product, task.scratch, threads_.executor());
    if (task.sums) task.sums->mark(task.product);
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

/// Visits that keep only one thread busy run while another fills the next tallies, unless that
/// would take longer. Each is judged by its last run. Returns the first stage that is still to run.
size_t Run::run_visits(size_t first, int64_t turn) {
  const Sweep* const sweep = tasks_[first].countable;
  const bool has_helper = sweep != nullptr && counted_ == nullptr && threads_.team() != nullptr;
  size_t end = first;
  int64_t synapses = 0;
  for (; has_helper && tasks_[end].visitor && tasks_[end].visitor->is_serial(); ++end) {
    synapses += tasks_[end].visitor->synapses();
  }
  if (synapses == 0 || sweep->events(turn) > kCountsForEachSynapse * synapses) {
    run_visit(tasks_[first], threads_.executor());
    return first + 1;
  }
  std::exception_ptr failure;
  share(threads_.team(), 2, [&](int64_t k) {
    if (k == 1) return sweep->count_all(turn);
    try {
      for (size_t visit = first; visit < end; ++visit) run_visit(tasks_[visit], nullptr);
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  counted_ = sweep;
  return end;
}

void Run::run_visit(Task& task, cpu::Executor* executor) const {
  const Value& value = *task.value;
  std::ranges::transform(value.operands, task.visitor->operands().begin(),
                         [&](int id) { return address_of(start_of(id)); });
  try {
    task.visitor->run(executor);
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

}  // namespace ranvier::fuse
