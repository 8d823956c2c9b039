// Ties a step to the caller's memory, and runs it.
#include "ranvier/loop.h"

#include <algorithm>

#include "fuse/builder/graph.h"
#include "fuse/cpu/loop.h"

namespace ranvier::loop {

using namespace detail;
using ranvier::detail::concat;

namespace {

/// An array of the step, and the memory that it is read from or written to.
struct Binding {
  Array array;
  Memory memory;
};

void check_writable(std::string_view operation, const Memory& memory) {
  if (memory.is_const) refuse(operation, "in const memory, since the loop writes to it");
}

bool overlap(const Memory& a, const Memory& b) {
  const auto bytes = [](const Memory& memory) {
    const auto first = reinterpret_cast<intptr_t>(memory.data);
    return Span{first, first + memory.size * size_of(memory.dtype)};
  };
  return std::max(bytes(a).begin, bytes(b).begin) < std::min(bytes(a).end, bytes(b).end);
}

}  // namespace

struct Step::Parts {
  Array add(Op role, const Memory& memory, const Shape& shape) {
    if (role != Op::kSliced && count_elements(shape) != memory.size) {
      refuse("array", "of the shape ", text_of(shape), " in memory of ", memory.size, " elements");
    }
    arguments.push_back({graph->argument(role, memory.dtype, shape), memory});
    return arguments.back().array;
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<Binding> arguments, inputs, states, recordings;
  /// For each state.
  std::vector<std::optional<Array>> next;
};

Step::Step() : parts_(std::make_shared<Parts>()) {}

Array Step::constant(Memory memory, const std::optional<Shape>& shape) {
  return parts_->add(Op::kConstant, memory, shape.value_or(Shape{memory.size}));
}

Array Step::state(Memory memory, const std::optional<Shape>& shape) {
  check_writable("state", memory);
  Array state = parts_->add(Op::kCarry, memory, shape.value_or(Shape{memory.size}));
  parts_->states.push_back({state, memory});
  parts_->next.emplace_back();
  return state;
}

Array Step::input(Memory memory, const Shape& shape) {
  Array input = parts_->add(Op::kSliced, memory, shape);
  parts_->inputs.push_back({input, memory});
  return input;
}

Array Step::arange(int64_t count) { return positions(*parts_->graph, {count}, 0, DType::kInt32); }

void Step::set(const Array& state, const Array& next) {
  const auto is_it = [&](const Binding& known) { return Graph::is_same(known.array, state); };
  const auto found = std::ranges::find_if(parts_->states, is_it);
  if (found == parts_->states.end()) refuse("set", "of an array that `state` did not give");
  if (next.dtype() != state.dtype() || next.shape() != state.shape()) {
    refuse("set", "of a state of ", text_of(state), " to ", text_of(next));
  }
  std::optional<Array>& known = parts_->next[found - parts_->states.begin()];
  if (known) refuse("set", "twice for one state (set it once, to its last value)");
  parts_->graph->check_in_step(next);
  known = next;
}

void Step::record(const Array& value, Memory memory) {
  check_writable("record", memory);
  if (memory.dtype != value.dtype()) {
    refuse("record", "of ", text_of(value), " in memory of ", name_of(memory.dtype));
  }
  parts_->graph->check_in_step(value);
  parts_->recordings.push_back({value, memory});
}

struct Loop::Parts {
  fuse::CpuLoop code;
  /// The inputs and recordings.
  std::vector<Binding> stacked;
  std::vector<const void*> arguments;
  std::vector<void*> results;
  std::vector<std::byte> scratch;
};

Loop::Loop(const Step& step, const std::string& include_directory) {
  const Step::Parts& given = *step.parts_;
  Arrays values;
  std::vector<Memory> all;
  all.reserve(given.arguments.size() + given.recordings.size());
  for (size_t k = 0; k < given.states.size(); ++k) {
    values.push_back(given.next[k].value_or(given.states[k].array));
  }
  for (const Binding& recording : given.recordings) values.push_back(recording.array);
  for (const Binding& argument : given.arguments) all.push_back(argument.memory);
  for (const Binding& recording : given.recordings) all.push_back(recording.memory);
  std::vector<void*> results;
  for (const auto* written : {&given.states, &given.recordings}) {
    for (const Binding& own : *written) {
      const auto touches = [&](const Memory& other) { return overlap(own.memory, other); };
      if (std::ranges::count_if(all, touches) > 1) {
        throw InvalidArgument(concat("loop: the step writes ", text_of(own.array),
                                     " to memory that another of its arrays uses. Give each state "
                                     "and recording memory of its own."));
      }
      results.push_back(const_cast<void*>(own.memory.data));
    }
  }
  fuse::CpuLoop code(given.graph->finish(values), include_directory);
  parts_ = std::make_shared<Parts>(Parts{std::move(code), given.inputs, {}, results});
  parts_->stacked.insert(parts_->stacked.end(), given.recordings.begin(), given.recordings.end());
  for (const Binding& argument : given.arguments) parts_->arguments.push_back(argument.memory.data);
  parts_->scratch.resize(parts_->code.scratch_bytes());
}

void Loop::run(int64_t steps, cpu::Executor* threads) {
  if (steps < 0) throw InvalidArgument(concat("loop: cannot run ", steps, " steps."));
  for (const auto& [array, memory] : parts_->stacked) {
    if (array.size() == 0 || steps <= memory.size / array.size()) continue;
    throw InvalidArgument(concat("loop: an input or recording of ", text_of(array),
                                 " has room for ", memory.size / array.size(), " steps, not ",
                                 steps, ". Give it more memory, or run fewer steps at a time."));
  }
  parts_->code.run({parts_->arguments, parts_->results}, parts_->scratch, steps, false, threads);
}

std::string Loop::explain() const { return describe(parts_->code.plan()); }

}  // namespace ranvier::loop
