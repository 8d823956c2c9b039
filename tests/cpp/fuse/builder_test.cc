// <ranvier/loop.h> as a C++ user meets it, against plain loops.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "ranvier/error.h"
#include "ranvier/loop.h"

namespace ranvier::loop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;

TEST(Builder, APlasticNetworkFollowsThePlainLoop) {
  constexpr int64_t kNeurons = 5;
  constexpr int64_t kSteps = 12;
  const Ints indptr{0, 2, 2, 5, 6, 8};
  const Ints indices{1, 3, 0, 0, 4, 2, 1, 3};
  const Floats first{0.5, 0.25, 1, -0.5, 0.75, 0.125, 1, 0.5};
  Floats drive(kSteps * kNeurons);
  for (size_t k = 0; k < drive.size(); ++k) drive[k] = static_cast<float>(k * k % 7) / 4;

  Floats voltages(kNeurons), weights = first;
  std::vector<uint8_t> raster(kSteps * kNeurons);
  Step step;
  const Array v = step.state(voltages);
  const Array w = step.state(weights);
  const Synapses synapses =
      step.synapses(CompressedRows<>{kNeurons, kNeurons, 8, indices.data(), indptr.data()});
  const Array spikes = v > 1;
  step.set(v, where(spikes, 0, v / 2) + step.input(drive, {kNeurons}) + push(spikes, synapses, w));
  step.set(w, w + per_synapse(synapses, spikes, v / 4));
  step.record(spikes, flags(raster));
  Loop(step).run(kSteps);

  Floats u(kNeurons), expected = first;
  for (int64_t t = 0; t < kSteps; ++t) {
    Floats input(kNeurons);
    for (int64_t i = 0; i < kNeurons; ++i) {
      ASSERT_EQ(raster[t * kNeurons + i], u[i] > 1);
      for (int32_t p = indptr[i]; p < indptr[i + 1] && u[i] > 1; ++p) {
        input[indices[p]] += expected[p];
        expected[p] += u[indices[p]] / 4;
      }
    }
    for (int64_t i = 0; i < kNeurons; ++i)
      u[i] = (u[i] > 1 ? 0 : u[i] / 2) + drive[t * kNeurons + i] + input[i];
  }
  EXPECT_GT(std::ranges::count(raster, 1), 10);
  EXPECT_EQ(voltages, u);
  EXPECT_EQ(weights, expected);
}

TEST(Builder, ShapesIndexingAndControlFlow) {
  const Floats table{1, 2, 3, 4, 5, 6};
  const Ints rows{1, 7, 1};
  Ints numbers{6, 27};
  std::vector<Floats> floats(6, Floats(6, -1));
  Ints collatz(2), chosen(2), stacked(8);
  Step step;
  const Array x = step.constant(table, Shape{2, 3});
  const Array at = step.constant(rows);
  const Array n = step.input(numbers, {});
  const Array outputs[] = {x * slice(reshape(x, {6}), 0, 3), transpose(x, {1, 0}),
                           slice(take(x, at), 0, 2),         add_at(x, at, sum(x, {0})),
                           dot(x, transpose(x, {1, 0})),     pad(sum(x, {1}), 9, {1}, {2}, {1})};
  for (size_t k = 0; k < floats.size(); ++k) step.record(outputs[k], floats[k]);
  Step second;
  const Array m = second.input(numbers, {});
  const auto collatz_step = [](const Arrays& s) {
    return Arrays{where(s[0] % 2 == 0, s[0] / 2, 3 * s[0] + 1), s[1] + 1};
  };
  second.record(
      repeat_while([](const Arrays& s) { return s[0] != 1; }, collatz_step, {m, m * 0})[1],
      collatz);
  second.record(branch(m > 10, {[&] { return Arrays{-m}; }, [&] { return Arrays{m * m}; }})[0],
                chosen);
  const auto accumulate = [&](const Arrays& s, const Arrays& k) {
    return Arrays(2, s[0] + k[0] * m);
  };
  second.record(scan(4, accumulate, {m}, {second.arange(4)})[1], stacked);
  Loop(step).run(1);
  Loop(second).run(2);

  EXPECT_THAT(floats[0], ElementsAre(1, 4, 9, 4, 10, 18));
  EXPECT_THAT(floats[1], ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(floats[2], ElementsAre(4, 5, 6, 4, 5, 6));
  EXPECT_THAT(floats[3], ElementsAre(1, 2, 3, 14, 19, 24));
  EXPECT_THAT(floats[4], ElementsAre(14, 32, 32, 77, -1, -1));
  EXPECT_THAT(floats[5], ElementsAre(9, 6, 9, 15, 9, 9));
  EXPECT_THAT(collatz, ElementsAre(8, 111));
  EXPECT_THAT(chosen, ElementsAre(-6, 729));
  EXPECT_THAT(stacked, ElementsAre(6, 12, 24, 42, 27, 54, 108, 189));
  EXPECT_THROW(m + n, InvalidArgument);
}

TEST(Builder, MistakesAreRefusedWhereTheyAreMade) {
  Floats floats(6);
  Ints ints(4);
  const Floats fixed(6);
  Step step;
  const Array x = step.state(floats);
  const Array k = step.constant(ints);
  const Synapses synapses = step.synapses(FixedRows<>{2, 6, 2, ints.data()});
  const Array flag = sum(x) > 0;
  std::optional<Array> leaked;
  branch(flag, {[&] { return Arrays{leaked.emplace(x + 1)}; }});
  const std::pair<const char*, std::function<void()>> mistakes[] = {
      {"shapes (6,) and (4,)", [&] { x + cast(k, DType::kFloat32); }},
      {"mixture of float32 and int32", [&] { slice(x, 0, 4) * k; }},
      {"value 0.5 beside arrays of int32", [&] { k * 0.5; }},
      {"`exp` on int32", [&] { exp(k); }},
      {"condition of float32", [&] { where(x, 1, 0); }},
      {"no function of that name", [&] { apply("expp", {x}); }},
      {"it takes 2", [&] { apply("add", {x}); }},
      {"float32 (6,) to (4, 2)", [&] { reshape(x, {4, 2}); }},
      {"up to (7,)", [&] { slice(x, 2, 7); }},
      {"axes (1,)", [&] { sum(x, {1}); }},
      {"limit is 2**40", [&] { broadcast(x, {INT64_MAX, 6}); }},
      {"summed axes differ", [&] { dot(x, slice(x, 0, 2)); }},
      {"not an integer", [&] { take(x, x); }},
      {"window of the shape (7,)", [&] { dynamic_slice(x, {sum(k)}, {7}); }},
      {"the matrix has 2 neurons", [&] { push(x > 0, synapses, 1); }},
      {"6 weights for 4 entries", [&] { pull(synapses, x, x); }},
      {"to bool (6,)", [&] { step.set(x, x > 0); }},
      {"`state` did not give", [&] { step.set(k, k); }},
      {"const memory", [&] { step.state(fixed); }},
      {"memory of 6 elements", [&] { step.constant(fixed, Shape{4, 2}); }},
      {"in memory of int32", [&] { step.record(x, ints); }},
      {"that has ended", [&] { step.set(x, leaked.value()); }},
      {"cases give float32 (6,) and int32 (4,)",
       [&] { branch(flag, {[&] { return Arrays{x}; }, [&] { return Arrays{k}; }}); }},
      {"turns a state of float32 (6,)",
       [&] { scan(3, [&](auto&, auto&) { return Arrays{k}; }, {x}); }},
      {"not one bool",
       [&] { repeat_while([](auto& s) { return s[0] > 0; }, std::identity(), {x}); }},
  };
  for (const auto& [words, mistake] : mistakes) {
    EXPECT_THAT(mistake, ThrowsMessage<InvalidArgument>(HasSubstr(words)));
  }

  // The step is as usable as before.
  Floats totals(2);
  step.set(x, x + 1);
  step.record(sum(x), totals);
  Loop loop(step);
  EXPECT_THAT([&] { loop.run(3); }, ThrowsMessage<InvalidArgument>(HasSubstr("room for 2 steps")));
  loop.run(2);
  EXPECT_THAT(totals, ElementsAre(0, 6));
  step.constant(std::span(floats).subspan(5));
  EXPECT_THAT([&] { Loop{step}; }, ThrowsMessage<InvalidArgument>(HasSubstr("memory of its own")));
}

TEST(BuilderDeathTest, AMissingCompilerIsAClearError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto build = [] {
    setenv("CXX", "/absent/c++", 1);
    setenv("PATH", "/absent", 1);
    Floats floats(77);
    Step step;
    const Array x = step.state(floats);
    step.set(x, x + 1);
    try {
      Loop{step};
    } catch (const Error& error) {
      std::fprintf(stderr, "%s: %s", error.kind(), error.what());
    }
    std::exit(0);
  };
  EXPECT_EXIT(build(), ::testing::ExitedWithCode(0), "HostCompilerNotFoundError: .*CXX");
}

}  // namespace
}  // namespace ranvier::loop
