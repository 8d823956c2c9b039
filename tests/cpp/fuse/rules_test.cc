// Each rewrite by itself, and the analyses that go with them.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "fuse/builder/graph.h"
#include "fuse/ir/plan.h"
#include "fuse/ir/rewrite.h"

namespace ranvier::loop {
namespace {

using fuse::Op;
using fuse::Places;
using fuse::Program;

class Rules : public ::testing::Test {
 protected:
  Array argument(const Shape& shape, Op role = Op::kSliced, DType dtype = DType::kFloat32) {
    return graph->argument(role, dtype, shape);
  }

  /// The program after the rule that the running test is named for.
  Program rewritten(const Arrays& results) {
    const std::string_view name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    const auto rule = std::ranges::find(fuse::all_rules(), name, &fuse::Rule::name);
    Program program = graph->finish(results);
    program.may_regroup_sums = true;
    program = fuse::rewrite(program, {rule, rule + 1});
    fuse::check_program(program);
    return program;
  }

  static const fuse::Node& result(const Program& program, size_t k = 0) {
    return program.nodes[program.results[k]];
  }

  std::shared_ptr<detail::Graph> graph = std::make_shared<detail::Graph>();
};

TEST_F(Rules, drop_whole_view) {
  const Array x = argument({1, 6});
  const Program program =
      rewritten({transpose(x, {1, 0}), flip(x, {1}), strided_slice(x, {0, 0}, {1, 5}, {1, 1})});
  EXPECT_EQ(program.results[0], 0);
  EXPECT_EQ(result(program, 1).op, Op::kView);
  EXPECT_EQ(result(program, 2).op, Op::kView);
}

TEST_F(Rules, index_uniform) {
  const Array same = broadcast(argument({}), {8});
  const Array places = argument({5}, Op::kSliced, DType::kInt32);
  const Program program =
      rewritten({take(same, places), flip(graph->fill(2, DType::kInt8, {3}), {0})});
  EXPECT_EQ(result(program).operands, std::vector{0});
  EXPECT_EQ(result(program).places, (Places{0, {{5, 0}}}));
  EXPECT_EQ(result(program, 1).op, Op::kFill);
}

TEST_F(Rules, join_views) {
  const Array turned = transpose(argument({4, 6}), {1, 0});
  const Program program = rewritten({slice(transpose(turned, {1, 0}), 1, 3), slice(turned, 1, 3)});
  EXPECT_EQ(result(program).operands, std::vector{0});
  EXPECT_EQ(result(program).places, (Places{6, {{12, 1}}}));
  EXPECT_NE(result(program, 1).operands, std::vector{0}) << "its neighbours would lie apart";
}

TEST_F(Rules, keep_scalar) {
  const Program program = rewritten({argument({100}) * exp(-1 / broadcast(argument({}), {100}))});
  for (const fuse::Node& node : program.nodes) {
    if (node.op == Op::kMap) {
      EXPECT_EQ(node.size, node.function_name() == "mul" ? 100 : 1);
    }
  }
}

TEST_F(Rules, read_part) {
  const Array pairs = reshape(stack({argument({3}), argument({3})}, 1), {6});
  const Program program = rewritten({slice(pairs, 4, 5), slice(pairs, 3, 4), slice(pairs, 2, 4)});
  EXPECT_EQ(result(program, 0).operands, std::vector{0});
  EXPECT_EQ(result(program, 0).places.offset, 2);
  EXPECT_EQ(result(program, 1).operands, std::vector{1});
  EXPECT_EQ(result(program, 1).places.offset, 1);
  EXPECT_EQ(program.nodes[result(program, 2).operands[0]].op, Op::kUpdate);
}

TEST_F(Rules, fold_negation) {
  const Array x = argument({3});
  const Array y = argument({3});
  const Program program = rewritten({-x + y, x - -y, -x / argument({}), -x - y, -x * y});
  EXPECT_EQ(result(program, 0).function_name(), "sub");
  EXPECT_EQ(result(program, 0).operands, (std::vector{1, 0}));
  EXPECT_EQ(result(program, 1).function_name(), "add");
  EXPECT_EQ(result(program, 1).operands, (std::vector{0, 1}));
  EXPECT_EQ(result(program, 2).operands[0], 0);
  EXPECT_NE(result(program, 3).operands[0], 0);
  EXPECT_NE(result(program, 4).operands[0], 0);
}

TEST_F(Rules, drop_zeros) {
  const Array x = argument({3});
  const Program program = rewritten(
      {graph->fill(0, DType::kFloat32, {3}) + x, x + graph->fill(1, DType::kFloat32, {3})});
  EXPECT_EQ(program.results[0], 0);
  EXPECT_EQ(result(program, 1).op, Op::kMap);
}

TEST_F(Rules, choose_product) {
  const Array weights = argument({40, 50}, Op::kConstant);
  const Array x = argument({8, 40});
  const Array g = argument({8, 50});
  const auto turned = [](const Array& a) { return transpose(a, {1, 0}); };
  const Arrays products{dot(x, weights), dot(g, turned(weights)), dot(turned(x), g),
                        turned(dot(weights, turned(g)))};
  const Program program = fuse::rewrite(graph->finish(products));
  EXPECT_EQ(result(program, 0).product.primitive, Primitive::kPush);
  EXPECT_EQ(result(program, 1).product.primitive, Primitive::kPull);
  EXPECT_EQ(result(program, 2).product.primitive, Primitive::kPerSynapse);
  EXPECT_EQ(program.results[3], program.results[1]);
  EXPECT_EQ(program.nodes.size(), 6) << "nothing is transposed in memory";
}

TEST_F(Rules, transpose_product) {
  const Array x = argument({8, 40});
  const Array outer = detail::contract(argument({8, 50}), x, {0}, {0}, {}, {});
  const Program program = fuse::rewrite(graph->finish({transpose(outer, {1, 0})}));
  EXPECT_EQ(result(program).product.matrix.rows, 40);
  EXPECT_EQ(result(program).operands, (std::vector{0, 1}));
}

TEST_F(Rules, skip_unwanted) {
  const Synapses synapses{4, 4, argument({8}, Op::kConstant, DType::kInt32)};
  const Array slope = argument({4});
  const auto pulled = [&] { return pull(synapses, 2, argument({4})); };
  const Array shown = pulled();
  const Program program = rewritten({(slope - pulled()) * slope, where(slope > 0, pulled(), 0),
                                     exp(pulled()) * slope, shown * slope, shown});
  std::vector<bool> skips;
  for (const fuse::Node& node : program.nodes) {
    if (node.op == Op::kProduct) skips.push_back(node.product.wanted.present());
  }
  EXPECT_EQ(skips, (std::vector{false, true, true, false}));
}

TEST_F(Rules, merge_equal) {
  const Array x = argument({3});
  const Array y = argument({3});
  const Program program = rewritten({exp(x * 2), exp(x * 2), exp(y * 2), exp(x * 3)});
  EXPECT_EQ(program.results[0], program.results[1]);
  EXPECT_NE(program.results[0], program.results[2]);
  EXPECT_NE(program.results[0], program.results[3]);
}

TEST_F(Rules, accumulate_product) {
  const Array weights = argument({8}, Op::kCarry);
  const Synapses synapses{4, 4, argument({8}, Op::kConstant, DType::kInt32)};
  const Array spikes = argument({4}, Op::kSliced, DType::kBool);
  const Array trace = argument({4});
  const Array shown = per_synapse(synapses, spikes, -trace);
  const Program program =
      rewritten({weights + per_synapse(synapses, spikes, trace), weights + shown, shown});
  EXPECT_TRUE(result(program).product.accumulate);
  EXPECT_EQ(result(program).operands[0], 0);
  EXPECT_EQ(result(program, 1).op, Op::kMap) << "that product is needed anyway";
}

TEST_F(Rules, AViewIsNotMovedPastAnUpdateOfItsSource) {
  const Array ring = argument({4, 8}, Op::kCarry);
  const Array old = slice(ring, 0, 2);
  const Array next =
      dynamic_update(ring, argument({1, 8}), Arrays(2, argument({}, Op::kSliced, DType::kInt32)));
  const fuse::Plan plan = fuse::make_plan(graph->finish({next, slice(old, 1, 2)}));
  EXPECT_EQ(summarize(plan).copies, 0);
}

TEST_F(Rules, WhatNoStepChangesIsComputedOnce) {
  const Array v = argument({6}, Op::kCarry);
  const Array tau = argument({3}, Op::kConstant);
  const Array decay = exp(-1 / concatenate({tau, tau * 2}, 0));
  const fuse::Plan plan = fuse::make_plan(graph->finish({v * decay, concatenate({tau, v}, 0)}));
  for (const fuse::Value& value : plan.values) {
    if (value.op == Op::kMap && value.function_name() == "exp") {
      EXPECT_FALSE(value.varies);
    }
  }
  EXPECT_EQ(summarize(plan).copies, 0);
}

TEST_F(Rules, ABranchPassesStateThroughWithoutACopy) {
  const Array weights = argument({1000}, Op::kCarry);
  const Array at = argument({1}, Op::kSliced, DType::kInt32);
  const Arrays next =
      branch(at, {[&] { return Arrays{weights}; },
                  [&] { return Arrays{add_at(weights, at, cast(at, DType::kFloat32))}; }});
  const fuse::Plan plan = fuse::make_plan(graph->finish(next));
  EXPECT_EQ(summarize(plan).passes, 0);
  EXPECT_EQ(plan.scratch_bytes, 0);
}

int64_t place_of(const Places& places, int64_t i) {
  int64_t place = places.offset;
  for (auto axis = places.axes.rbegin(); axis != places.axes.rend(); i /= axis++->extent) {
    place += i % axis->extent * axis->stride;
  }
  return place;
}

TEST(Places, JoinedViewsReadTheSameElements) {
  std::mt19937 random(1);
  const auto between = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  };
  const auto draw = [&] {
    Places places{between(0, 20), {}};
    for (int64_t k = between(0, 3); k > 0; --k)
      places.axes.push_back({between(1, 6), between(-6, 12)});
    return places.merged();
  };
  int joined = 0;
  for (int trial = 0; trial < 100'000; ++trial) {
    const Places source = draw();
    const Places view = draw();
    if (view.lowest() < 0 || view.highest() >= source.size()) continue;
    const std::optional<Places> both = view.within(source);
    if (!both) continue;
    joined += view.axes.empty() ? 0 : 1;
    ASSERT_EQ(both->size(), view.size());
    for (int64_t i = 0; i < view.size(); ++i) {
      ASSERT_EQ(place_of(*both, i), place_of(source, place_of(view, i)));
    }
  }
  EXPECT_GT(joined, 1000);
}

}  // namespace
}  // namespace ranvier::loop
