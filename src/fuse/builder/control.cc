// Branches and inner loops.
#include <algorithm>

#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

/// Leaves the graph usable if a user's function throws.
class Unwinder {
 public:
  explicit Unwinder(Graph& graph) : graph_(graph), mark_(graph.mark()) {}
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;
  ~Unwinder() { graph_.unwind(mark_); }

 private:
  Graph& graph_;
  std::pair<size_t, size_t> mark_;
};

/// The outer array that result `k` of a case is, or is a change of; or -1.
int source_of(const Region& region, size_t k) {
  int id = region.results[k];
  while (region.nodes[id].has_base()) id = region.nodes[id].operands[0];
  const auto found = std::ranges::find(region.arguments, id, &Region::Argument::node);
  return found == region.arguments.end() ? -1 : found->outer;
}

/// Makes an outer array the region's carry at `position`.
void carry(Region& region, size_t position, int outer, const Node& like) {
  auto found = std::ranges::find(region.arguments, outer, &Region::Argument::outer);
  if (found == region.arguments.end()) {
    region.add_argument(Op::kCarry, like, outer);
    found = region.arguments.end() - 1;
  }
  region.nodes[found->node].op = Op::kCarry;
  std::iter_swap(region.arguments.begin() + static_cast<ptrdiff_t>(position), found);
}

/// A result that some case passes through or changes in place becomes a carry of all cases, so that
/// it is not copied. Returns the old position of each result.
std::vector<size_t> carry_unchanged(std::vector<Region>& cases) {
  std::vector<size_t> carried, others;
  std::vector<int> sources;
  for (size_t k = 0; k < cases[0].results.size(); ++k) {
    int source = -1;
    for (const Region& region : cases) {
      const int outer = source_of(region, k);
      if (outer >= 0 && std::ranges::count(sources, outer) == 0) source = outer;
    }
    (source < 0 ? others : carried).push_back(k);
    if (source < 0) continue;
    const Node like = cases[0].nodes[cases[0].results[k]];
    for (Region& region : cases) carry(region, sources.size(), source, like);
    sources.push_back(source);
  }
  carried.insert(carried.end(), others.begin(), others.end());
  for (Region& region : cases) {
    const std::vector<int> results = region.results;
    for (size_t k = 0; k < carried.size(); ++k) region.results[k] = results[carried[k]];
  }
  return carried;
}

void check_alike(const Region& a, const Region& b) {
  if (a.results.size() != b.results.size()) {
    refuse("branch", "whose cases give ", a.results.size(), " and ", b.results.size(), " arrays");
  }
  for (size_t k = 0; k < a.results.size(); ++k) {
    const DType first = a.nodes[a.results[k]].dtype;
    const DType second = b.nodes[b.results[k]].dtype;
    if (first == second && a.result_shapes[k] == b.result_shapes[k]) continue;
    refuse("branch", "whose cases give ", name_of(first), " ", text_of(a.result_shapes[k]), " and ",
           name_of(second), " ", text_of(b.result_shapes[k]));
  }
}

}  // namespace

Arrays detail::add_scan(Graph& graph, int64_t steps, bool reverse) {
  const std::vector<Region> body = graph.take_closed(1);
  std::vector<Shape> shapes = body[0].result_shapes;
  for (size_t k = body[0].state_shapes.size(); k < shapes.size(); ++k) {
    shapes[k].insert(shapes[k].begin(), steps);
  }
  return graph.add_regions({.op = Op::kScan, .length = steps, .reverse = reverse}, body, shapes);
}

Arrays detail::add_while(Graph& graph) {
  const std::vector<Region> body = graph.take_closed(1);
  const size_t carries = body[0].state_shapes.size();
  if (body[0].results.size() != carries) {
    refuse("repeat_while", "whose body gives ", body[0].results.size() - 1,
           " arrays for a state of ", carries - 1);
  }
  if (carries == 0 || body[0].nodes[0].dtype != DType::kBool || body[0].nodes[0].size != 1) {
    refuse("repeat_while", "with a condition that is not one bool");
  }
  return graph.add_regions({Op::kWhile}, body, body[0].result_shapes);
}

Arrays detail::add_branch(const Array& which, int64_t count) {
  Graph& graph = Graph::of(which);
  std::vector<Region> cases = graph.take_closed(count);
  if (which.size() != 1 || is_floating(which.dtype())) {
    refuse("branch", "on ", text_of(which), ", not one bool or integer");
  }
  for (const Region& region : cases) check_alike(cases[0], region);
  const std::vector<size_t> order = carry_unchanged(cases);
  std::vector<Shape> shapes;
  shapes.reserve(order.size());
  for (const size_t k : order) shapes.push_back(cases[0].result_shapes[k]);
  const bool is_wide = size_of(which.dtype()) > 4 || which.dtype() == DType::kUInt32;
  const Array index = cast(is_wide ? clip(which, 0, count) : which, DType::kInt32);
  const Arrays moved = graph.add_regions({Op::kBranch}, cases, shapes, {index});
  Arrays results = moved;
  for (size_t k = 0; k < order.size(); ++k) results[order[k]] = moved[k];
  return results;
}

Arrays branch(const Array& which, const std::vector<std::function<Arrays()>>& cases) {
  Graph& graph = Graph::of(which);
  const Unwinder unwinder(graph);
  for (const auto& body : cases) {
    graph.open(Op::kSliced);
    graph.close(body());
  }
  return add_branch(which, std::ssize(cases));
}

Arrays repeat_while(const std::function<Array(const Arrays&)>& condition,
                    const std::function<Arrays(const Arrays&)>& body, const Arrays& state) {
  const auto with_condition = [&](Arrays arrays) {
    arrays.insert(arrays.begin(), condition(arrays));
    return arrays;
  };
  const auto without_it = [](const Arrays& arrays) {
    return Arrays(arrays.begin() + 1, arrays.end());
  };
  const Arrays first = with_condition(state);
  Graph& graph = Graph::of(first[0]);
  const Unwinder unwinder(graph);
  Arrays next = body(without_it(graph.open(Op::kConstant, first)));
  if (next.size() != state.size()) {
    refuse("repeat_while", "whose body gives ", next.size(), " arrays for a state of ",
           state.size());
  }
  graph.close(with_condition(std::move(next)));
  return without_it(add_while(graph));
}

Arrays scan(int64_t steps, const std::function<Arrays(const Arrays&, const Arrays&)>& body,
            const Arrays& state, const Arrays& inputs) {
  if (steps < 0) refuse("scan", "of ", steps, " steps");
  if (state.empty() && inputs.empty()) refuse("scan", "with neither state nor inputs");
  for (const Array& x : inputs) {
    if (x.rank() == 0 || x.shape()[0] != steps)
      refuse("scan", "of ", steps, " steps over ", text_of(x));
  }
  Graph& graph = Graph::of(state.empty() ? inputs[0] : state[0]);
  const Unwinder unwinder(graph);
  const Arrays arguments = graph.open(Op::kConstant, state, inputs);
  const auto slices = arguments.begin() + std::ssize(state);
  graph.close(body({arguments.begin(), slices}, {slices, arguments.end()}));
  return add_scan(graph, steps, false);
}

}  // namespace ranvier::loop
