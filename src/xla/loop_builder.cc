// The loop builder for python/ranvier/_fuse/graph.py, which calls its functions by name.
//
// Each argument travels as a list of int64, after its length: an array as its handle, a text or a
// type as the bytes of its name, and an absent value as an empty list.
#include <algorithm>

#include "capi/status.h"
#include "fuse/builder/graph.h"
#include "fuse/ir/words.h"
#include "xla/product_call.h"

namespace ranvier::xla {
namespace {

using namespace loop;
using namespace loop::detail;

struct Session {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  Arrays arrays;  // By handle.
  fuse::Words words;
};

/// Turns each list into the type that is asked for.
class Arguments {
 public:
  Arguments(Session& session, std::span<const int64_t> words) : session_(session), rest_(words) {}

  template <class T>
  decltype(auto) next() {
    if constexpr (kIsSame<T, Graph>) {
      return *session_.graph;
    } else if constexpr (kIsSame<T, Windows>) {
      return Windows{list(), list(), list(), list(), list()};
    } else if constexpr (kIsSame<T, Sliding>) {
      return Sliding{list(), list(), list(), list(), list(), list()};
    } else if constexpr (kIsSame<T, Axes>) {
      return list();
    } else if constexpr (kIsSame<T, Arrays>) {
      Arrays arrays;
      for (const int64_t handle : list()) arrays.push_back(session_.arrays.at(handle));
      return arrays;
    } else if constexpr (kIsSame<T, Array> || kIsSame<T, Operand>) {
      return Array(session_.arrays.at(list().at(0)));
    } else if constexpr (kIsSame<T, std::optional<Array>>) {
      const Axes handles = list();
      return handles.empty() ? T() : T(session_.arrays.at(handles[0]));
    } else if constexpr (kIsSame<T, std::string_view>) {
      return text();
    } else if constexpr (kIsSame<T, DType>) {
      return dtype(text());
    } else {
      return static_cast<T>(list().at(0));
    }
  }

 private:
  Axes list() {
    if (rest_.empty() || std::cmp_greater_equal(rest_[0], rest_.size())) {
      throw InvalidArgument(
          "fused_scan: a call of the builder lacks arguments. Please report this.");
    }
    Axes items(rest_.begin() + 1, rest_.begin() + 1 + rest_[0]);
    rest_ = rest_.subspan(1 + items.size());
    return items;
  }

  std::string text() {
    const Axes bytes = list();
    return {bytes.begin(), bytes.end()};
  }

  static DType dtype(const std::string& name) {
    for (int code = 0; is_real(static_cast<DType>(code)); ++code) {
      if (name == name_of(static_cast<DType>(code))) return static_cast<DType>(code);
    }
    refuse("array", "of type ", name);
  }

  Session& session_;
  std::span<const int64_t> rest_;
};

template <class Result, class... Parameters>
Arrays invoke(Result (*function)(Parameters...), Arguments& given) {
  // Braces read the arguments in order.
  std::tuple<decltype(given.next<std::remove_cvref_t<Parameters>>())...> arguments{
      given.next<std::remove_cvref_t<Parameters>>()...};
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, arguments);
    return {};
  } else {
    return Arrays{std::apply(function, arguments)};
  }
}

template <auto kFunction>
Arrays call(Arguments& given) {
  return invoke(kFunction, given);
}

// What is no free function of the builder, or takes other types there.

Array constant(Graph& graph, DType dtype, const Shape& shape) {
  return graph.argument(Op::kConstant, dtype, shape);
}
Array carry(Graph& graph, DType dtype, const Shape& shape) {
  return graph.argument(Op::kCarry, dtype, shape);
}
Array sliced(Graph& graph, DType dtype, const Shape& shape) {
  return graph.argument(Op::kSliced, dtype, shape);
}
Array zeros(Graph& graph, DType dtype, const Shape& shape) { return graph.fill(0, dtype, shape); }

Array map(std::string_view function, const Arrays& operands) {
  return apply(function, {operands.begin(), operands.end()});
}

Array described_product(const Axes& signature, const Arrays& arrays, const Shape& shape,
                        bool fails_as_nan) {
  return product(describe_product(signature), arrays, shape, fails_as_nan);
}

void worded_check(const Array& flags, const Array& x, std::string_view name, std::string_view rule,
                  int64_t trial_size) {
  check(flags, x, {std::string(name), std::string(rule), trial_size});
}

void open_case(Graph& graph) { graph.open(Op::kSliced); }
Arrays open_body(Graph& graph, const Arrays& state, const Arrays& inputs) {
  return graph.open(Op::kConstant, state, inputs);
}
void close_region(Graph& graph, const Arrays& results) { graph.close(results); }

constexpr std::pair<std::string_view, Arrays (*)(Arguments&)> kFunctions[] = {
    {"constant", call<constant>},
    {"carry", call<carry>},
    {"sliced", call<sliced>},
    {"zeros", call<zeros>},
    {"positions", call<positions>},
    {"map", call<map>},
    {"choose", call<choose>},
    {"clip", call<clip>},
    {"power", call<power>},
    {"cast", call<cast>},
    {"bitcast", call<bitcast>},
    {"reshape", call<reshape>},
    {"transpose", call<transpose>},
    {"broadcast", call<broadcast>},
    {"broadcast_along", call<broadcast_along>},
    {"tile", call<tile>},
    {"flip", call<flip>},
    {"strided_slice", call<strided_slice>},
    {"split", call<split>},
    {"concatenate", call<concatenate>},
    {"stack", call<stack>},
    {"pad", call<pad>},
    {"dynamic_slice", call<dynamic_slice>},
    {"dynamic_update", call<dynamic_update>},
    {"gather", call<gather>},
    {"scatter", call<scatter>},
    {"reduce", call<reduce>},
    {"position_of", call<loop::position_of>},
    {"contract", call<contract>},
    {"convolve", call<convolve>},
    {"pool", call<pool>},
    {"pool_at", call<pool_at>},
    {"unpool_at", call<unpool_at>},
    {"ranks_of", call<ranks_of>},
    {"sort", call<loop::detail::sort>},
    {"top_k", call<top_k>},
    {"cumulate", call<cumulate>},
    {"solve_tridiagonal", call<solve_tridiagonal>},
    {"call_routine", call<call_routine>},
    {"pack_bits", call<pack_bits>},
    {"product", call<described_product>},
    {"check", call<worded_check>},
    {"open_case", call<open_case>},
    {"open_body", call<open_body>},
    {"open_rule", call<open_rule>},
    {"add_visit", call<add_visit>},
    {"close", call<close_region>},
    {"add_scan", call<add_scan>},
    {"add_while", call<add_while>},
    {"add_branch", call<add_branch>},
};

/// For each result: its handle, its type and its extents, with spaces between them.
std::vector<std::string> answer(Session& session, std::string_view name,
                                std::span<const int64_t> words) try {
  const auto* entry =
      std::ranges::find(kFunctions, name, [](const auto& row) { return row.first; });
  if (entry == std::end(kFunctions)) refuse(name, "since the builder has no such function");
  Arguments arguments(session, words);
  std::vector<std::string> replies;
  for (const Array& x : entry->second(arguments)) {
    std::string reply = std::to_string(session.arrays.size()) + ' ' + name_of(x.dtype());
    for (const int64_t extent : x.shape()) reply += ' ' + std::to_string(extent);
    replies.push_back(std::move(reply));
    session.arrays.push_back(x);
  }
  return replies;
} catch (const Refusal& refusal) {
  // Python names the operation as JAX does.
  throw Error("UnsupportedOperationError", refusal.cause());
}

}  // namespace
}  // namespace ranvier::xla

using namespace ranvier;

RANVIER_EXPORT int ranvier_graph_new(void** graph) {
  return capi::guarded([&] { *graph = new xla::Session; });
}

RANVIER_EXPORT int ranvier_graph_delete(void* graph) {
  return capi::guarded([&] { delete static_cast<xla::Session*>(graph); });
}

RANVIER_EXPORT int ranvier_graph_call(void* graph, const char* name, const int64_t* words,
                                      size_t count, const char* const** result) {
  return capi::guarded([&] {
    *result = capi::lend(xla::answer(*static_cast<xla::Session*>(graph), name, {words, count}));
  });
}

/// Takes the results and `Program::may_regroup_sums` as the arguments of a call. The program's
/// words live as long as the graph.
RANVIER_EXPORT int ranvier_graph_finish(void* graph, const int64_t* words, size_t count,
                                        const int64_t** program, size_t* length) {
  return capi::guarded([&] {
    auto& session = *static_cast<xla::Session*>(graph);
    xla::Arguments arguments(session, {words, count});
    fuse::Program finished = session.graph->finish(arguments.next<loop::Arrays>());
    finished.may_regroup_sums = arguments.next<bool>();
    session.words = fuse::words_of(finished);
    *program = session.words.data();
    *length = session.words.size();
  });
}
