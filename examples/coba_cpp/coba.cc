// The COBA network of `ranvier demo coba`, with no Python and no JAX.
//
//   coba [scale]     4,000 neurons for each unit of scale, for one second
//
// Exits with 1 unless the mean rate is from 19 to 24 Hz.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "ranvier/cpu/products.h"
#include "ranvier/cpu/thread_pool.h"

namespace {

constexpr int64_t kFanOut = 80;
constexpr int kSteps = 10000;  // Of 0.1 ms.

/// The synapses from one population to all neurons, and the conductance that they drive.
struct Projection {
  int64_t first;
  int64_t count;
  float weight;
  std::vector<int32_t> targets;
  std::vector<float> arriving;
  std::vector<float> conductance;

  Projection(int64_t begin, int64_t end, int32_t neurons, float strength, std::mt19937& random)
      : first(begin),
        count(end - begin),
        weight(strength),
        targets(count * kFanOut),
        arriving(neurons),
        conductance(neurons) {
    std::uniform_int_distribution<int32_t> any_neuron(0, neurons - 1);
    for (int32_t& target : targets) target = any_neuron(random);
  }

  void step(float decay, const std::vector<uint8_t>& spikes, ranvier::cpu::Context& context) {
    const auto neurons = static_cast<int64_t>(arriving.size());
    ranvier::cpu::push(ranvier::FixedRows<>{count, neurons, kFanOut, targets.data()},
                       ranvier::SharedWeight<float>{&weight},
                       ranvier::events(spikes.data() + first, {count}),
                       ranvier::output(arriving.data(), {neurons}), context);
    for (int64_t i = 0; i < neurons; ++i) {
      // Cut off before the decay reaches subnormal numbers, which some processors are slow at.
      const float g = conductance[i] * decay + arriving[i];
      conductance[i] = g < 1e-20F ? 0 : g;
    }
  }
};

/// Advances the membranes, and returns how many neurons spike.
int integrate(int neurons, const float* ge, const float* gi, float* __restrict v,
              int* __restrict refractory, uint8_t* __restrict spikes) {
  int count = 0;
  for (int i = 0; i < neurons; ++i) {
    const float change = 0.005F * (-40 - v[i] - ge[i] * v[i] + gi[i] * (-80 - v[i]));
    const float next = refractory[i] > 0 ? v[i] : v[i] + change;
    const bool fires = next >= -50;
    v[i] = fires ? -60 : next;
    refractory[i] = fires ? 50 : std::max(refractory[i] - 1, 0);
    spikes[i] = fires ? 1 : 0;
    count += fires ? 1 : 0;
  }
  return count;
}

int simulate(int neurons) {
  std::mt19937 random(0);
  const int excitatory = neurons / 5 * 4;
  Projection excite(0, excitatory, neurons, 0.6F, random);
  Projection inhibit(excitatory, neurons, neurons, 6.7F, random);
  std::vector<float> v(neurons);
  std::normal_distribution<float> resting(-55, 2);
  for (float& voltage : v) voltage = resting(random);
  std::vector<int> refractory(neurons);
  std::vector<uint8_t> spikes(neurons);

  ranvier::cpu::ThreadPool pool;
  ranvier::cpu::Context context(&pool);
  int64_t total = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < kSteps; ++step) {
    excite.step(std::exp(-0.02F), spikes, context);
    inhibit.step(std::exp(-0.01F), spikes, context);
    total += integrate(neurons, excite.conductance.data(), inhibit.conductance.data(), v.data(),
                       refractory.data(), spikes.data());
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  const double rate = static_cast<double>(total) / neurons;
  std::printf("%d neurons: %.1f Hz, %.1f us per step\n", neurons, rate, time.count() / kSteps);
  return rate >= 19 && rate <= 24 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  char* rest = nullptr;
  const long scale = argc > 1 ? std::strtol(argv[1], &rest, 10) : 1;
  if (argc > 2 || scale < 1 || scale > 2000 || (rest != nullptr && *rest != '\0')) {
    std::fputs("usage: coba [scale], where scale is a whole number from 1 to 2000\n", stderr);
    return 2;
  }
  return simulate(static_cast<int>(4000 * scale));
} catch (const std::exception& error) {
  std::fprintf(stderr, "coba: %s\n", error.what());
  return 1;
}
