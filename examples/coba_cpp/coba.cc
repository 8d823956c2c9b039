// The COBA network of `ranvier demo coba` as a fused loop, with no Python and no JAX.
//
// `coba [scale]` runs 4,000 neurons for each unit of scale for one second, and exits with 1 unless
// their mean rate is from 19 to 24 Hz.
#include <ranvier/builders.h>
#include <ranvier/cpu/thread_pool.h>
#include <ranvier/loop.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

int main(int argc, char** argv) try {
  using namespace ranvier;
  const long scale = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  if (scale < 1 || scale > 2000) throw std::invalid_argument("the scale is from 1 to 2000");
  const int64_t n = 4000 * scale, excitatory = n / 5 * 4, fan_out = 80, steps = 10000;
  const BuiltRows wiring = build_rows(
      {.rule = Rule::kFixedFanOut, .num_pre = n, .num_post = n, .count = fan_out, .repeats = true});
  std::vector<float> voltage(n), excitation(n), inhibition(n);
  std::vector<int32_t> steps_left(n), spike_count(n);
  std::vector<uint8_t> fired(n);
  std::mt19937 random(0);
  for (float& v : voltage) v = std::normal_distribution<float>(-55, 2)(random);

  loop::Step step;
  const loop::Array v = step.state(voltage), ge = step.state(excitation),
                    gi = step.state(inhibition);
  const loop::Array refractory = step.state(steps_left), count = step.state(spike_count);
  const loop::Array spikes = step.state(loop::flags(fired));
  const auto input = [&](int64_t begin, int64_t end, float weight) {
    const FixedRows<> rows{end - begin, n, fan_out, &wiring.indices[begin * fan_out]};
    return push(slice(spikes, begin, end), step.synapses(rows), weight);
  };
  const loop::Array e = ge * std::exp(-0.02) + input(0, excitatory, 0.6F);
  const loop::Array i = gi * std::exp(-0.01) + input(excitatory, n, 6.7F);
  const loop::Array next = where(refractory > 0, v, v + 0.005 * (-40 - v - e * v + i * (-80 - v)));
  const loop::Array fires = next >= -50;
  step.set(ge, e);
  step.set(gi, i);
  step.set(v, where(fires, -60, next));
  step.set(refractory, where(fires, 50, maximum(refractory - 1, 0)));
  step.set(spikes, fires);
  step.set(count, count + cast(fires, DType::kInt32));

  loop::Loop network(step);
  cpu::ThreadPool pool;
  const auto start = std::chrono::steady_clock::now();
  network.run(steps, &pool);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  const double rate =
      std::reduce(spike_count.begin(), spike_count.end(), 0.0) / static_cast<double>(n);
  std::printf("%ld neurons: %.1f Hz, %.2f us per step\n", 4000 * scale, rate, time.count() / steps);
  return rate >= 19 && rate <= 24 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "coba: %s\n", error.what());
  return 2;
}
