// A cell's whole pass in one kernel. A block takes its channels through time a window at a time,
// so each input is read once, and Newton's method runs in registers from a state that is final.
#pragma once

#include "ranvier/pararnn/cells.h"
#include "ranvier/pararnn/cuda_window.h"

namespace ranvier::rnn::detail {

// These follow python/ranvier/pararnn/_newton.py, which gives their reasons.
inline constexpr int kAppliedSlack = 16;
inline constexpr int kPatience = 6;

struct PassLaunch {
  Pass pass;
  Window window;

  RANVIER_HOST_DEVICE int64_t tasks() const { return pass.batch * window.tiles(pass.channels()); }
};

/// One thread's channel of one sequence. Threads beyond the last channel repeat it and store
/// nothing.
template <class T, template <class> class Cell>
struct Channel {
  using Step = Cell<T>;
  using State = typename Step::State;
  static constexpr int kStates = Step::kStates, kWeights = Step::kWeights;
  using Map = Affine<T, kStates>;

  const Pass& pass;
  Window window;
  uint32_t gates;
  int64_t sequence, channel, first_input;
  bool is_real;
  T weights[kWeights];
  State initial;

  RANVIER_DEVICE Channel(const PassLaunch& launch, uint32_t nonlinearities, int64_t task)
      : pass(launch.pass), window(launch.window), gates(nonlinearities) {
    const int64_t tiles = window.tiles(pass.channels());
    const int64_t wanted = task % tiles * window.lanes + window.lane();
    sequence = task / tiles;
    channel = smaller(wanted, pass.channels() - 1);
    is_real = channel == wanted;
    first_input = pass.inputs_at(sequence, channel);
    for (int i = 0; i < kWeights; ++i) weights[i] = load(pass.weights, at(kWeights, i));
    for (int k = 0; k < kStates; ++k) initial.of[k] = load(pass.initial, at(kStates, k));
  }

  /// The index in an array of (batch, rows, channels).
  RANVIER_DEVICE int64_t at(int64_t rows, int64_t row) const {
    return (sequence * rows + row) * pass.channels() + channel;
  }
  RANVIER_DEVICE int64_t input_at(int64_t step, int i) const {
    return first_input + (step * kInputs + i) * pass.width;
  }
  RANVIER_DEVICE static T load(const void* array, int64_t index) {
    return array == nullptr ? 0 : static_cast<const T*>(array)[index];
  }
  RANVIER_DEVICE void store(void* array, int64_t index, T value) const {
    if (is_real && array != nullptr) static_cast<T*>(array)[index] = value;
  }

  RANVIER_DEVICE Step take(const T* inputs, const State& before) const {
    Step step;
    step.run(weights, inputs, before,
             [&](int index, T x) { return activate(activation_of(gates, index), x); });
    return step;
  }

  /// The step's Jacobian or its transpose, with no offset.
  RANVIER_DEVICE Map linearise(const Step& step, bool transposed) const {
    Map map{};
    RANVIER_UNROLL
    for (int i = 0; i < kStates; ++i) {
      State unit{};
      unit.of[i] = 1;
      T unused[kInputs + kWeights]{};
      const State row = step.pull(weights, unit, unused, unused + kInputs);
      for (int j = 0; j < kStates; ++j)
        (transposed ? map.matrix[j][i] : map.matrix[i][j]) = row.of[j];
    }
    return map;
  }

  /// The larger of `most` and the size of `x`. NaN counts as infinite.
  RANVIER_DEVICE static T widen(T most, T x) {
    const T size = x < 0 ? -x : x;
    return size <= most ? most : size > most ? size : math::detail::infinity();
  }

  /// The largest local size of a last correction. It is never so tight as to meet rounding.
  RANVIER_DEVICE T local_limit() const {
    if (!pass.stops_early) return static_cast<T>(pass.tolerance);
    const double usual =
        (sizeof(T) == 8 ? 1e-9 : 1e-4) * (pass.relaxation == 1 ? kAppliedSlack : 1);
    return static_cast<T>(pass.tolerance > usual ? pass.tolerance : usual);
  }

  /// Whether each correction is small beside its own state. One that crosses zero keeps the
  /// rounding of its neighbours, so it counts as no smaller than the second smallest of the run.
  RANVIER_DEVICE bool is_small_locally(const State (&corrections)[kRun],
                                       const State (&states)[kRun], int64_t count) const {
    // Below this, the flushing of subnormal numbers to zero is larger than rounding.
    const auto least = static_cast<T>(sizeof(T) == 8 ? 1e-292 : 1e-31);
    bool is_small = true;
    for (int k = 0; k < kStates; ++k) {
      T smallest = math::detail::infinity();
      T second = smallest;
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const T size = i < count ? widen(least, states[i].of[k]) : least;
        second = smaller(second, widen(smallest, size));
        smallest = smaller(smallest, size);
      }
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const T allowed = local_limit() * widen(second, states[i].of[k]);
        if (i < count && widen(0, corrections[i].of[k]) > allowed) is_small = false;
      }
    }
    return is_small;
  }

  /// Computes the window step by step: each round makes the states of one more slot final.
  RANVIER_DEVICE void sweep(const T (&inputs)[kRun][kInputs], const State& carried,
                            State (&states)[kRun]) const {
    RANVIER_ROLLED
    for (int64_t settled = 0; settled < window.steps(); settled += kRun) {
      State state = window.shift(states[kRun - 1], carried).before;
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) states[i] = state = take(inputs[i], state).next;
    }
  }

  /// Iterates on the `count` states of this thread, which follow those of the slots before it and
  /// `carried`. Returns the size of its last correction, beside the window's largest state. If that
  /// is within the tolerance but small states stay in doubt, it sweeps the window.
  RANVIER_DEVICE T iterate(const T (&inputs)[kRun][kInputs], int64_t count, const State& carried,
                           State (&states)[kRun]) const {
    using cuda::detail::block_any;
    int waited = 0;
    RANVIER_ROLLED
    for (int64_t done = 0; done < pass.most_iterations || pass.is_checked; ++done) {
      const State before = window.shift(states[kRun - 1], carried).before;
      Map run[kRun];
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const Step step = take(inputs[i], i == 0 ? before : states[i == 0 ? 0 : i - 1]);
        run[i] = linearise(step, false);
        for (int k = 0; k < kStates; ++k) run[i].offset.of[k] = step.next.of[k] - states[i].of[k];
      }
      State correction = window.compose(run).before.offset;
      const bool is_last = done == pass.most_iterations;
      State corrections[kRun];
      T change = 0;
      T scale = static_cast<T>(1e-30);
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        corrections[i] = correction = run[i](correction);
        for (int k = 0; k < kStates && i < count; ++k) {
          T& state = states[i].of[k];
          change = widen(change, correction.of[k]);
          scale = widen(scale, state);
          const T moved = state + static_cast<T>(pass.relaxation) * correction.of[k];
          // After an overflow, later iterations can still mend a state that has stayed finite.
          const bool is_lost = pass.is_checked && widen(0, moved) == math::detail::infinity();
          if (!is_last && !is_lost) state = moved;
        }
      }
      if (!is_last && !pass.stops_early) continue;
      const T error = widen(0, change / window.largest(scale));
      if (!is_last && block_any(error > static_cast<T>(pass.tolerance))) continue;
      if (!block_any(!is_small_locally(corrections, states, count))) return error;
      if (!is_last && ++waited <= kPatience) continue;
      if (pass.is_checked) sweep(inputs, carried, states);
      return error;
    }
    return 0;
  }

  RANVIER_DEVICE void forward() const {
    State carried = initial;
    T error = 0;
    for (int64_t begin = 0; begin < pass.steps; begin += window.steps()) {
      const int64_t first = begin + int64_t{window.slot()} * kRun;
      T inputs[kRun][kInputs];
      State states[kRun];
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int64_t step = smaller(first + i, pass.steps - 1);
        for (int j = 0; j < kInputs; ++j) inputs[i][j] = load(pass.inputs, input_at(step, j));
        states[i] = take(inputs[i], first + i == begin ? carried : State{}).next;
      }
      error = widen(error, iterate(inputs, pass.steps - first, carried, states));
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        for (int k = 0; k < kStates && first + i < pass.steps; ++k) {
          store(pass.states[k], at(pass.steps, first + i), states[i].of[k]);
        }
      }
      carried = window.shift(states[kRun - 1], carried).total;
    }
    error = window.largest(error);
    if (window.slot() == 0) store(pass.errors, at(1, 0), error);
  }

  /// Scans m[t] = J[t]' (m[t + 1] + g[t]), the cotangent that step t hands to the state before it.
  RANVIER_DEVICE void backward() const {
    State carried{};
    Vector<T, kWeights> d_weights{};
    for (int64_t end = pass.steps; end > 0; end -= window.steps()) {
      const int64_t last = end - 1 - int64_t{window.slot()} * kRun;
      Step steps[kRun];
      State given[kRun];
      Map run[kRun];
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int64_t t = last < i ? 0 : last - i;
        T inputs[kInputs];
        State before = initial;
        for (int j = 0; j < kInputs; ++j) inputs[j] = load(pass.inputs, input_at(t, j));
        for (int k = 0; k < kStates; ++k) {
          if (t > 0) before.of[k] = load(pass.states[k], at(pass.steps, t - 1));
          given[i].of[k] = load(pass.d_states[k], at(pass.steps, t));
        }
        steps[i] = take(inputs, before);
        run[i] = linearise(steps[i], true);
        run[i].offset = run[i](given[i]);
        if (last < i) run[i] = Map::identity();
      }
      const Scanned<Map> maps = window.compose(run);
      State handed = maps.before(carried);
      carried = maps.total(carried);
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (last < i) continue;
        for (int k = 0; k < kStates; ++k) {
          handed.of[k] += given[i].of[k];
          store(pass.adjoints[k], at(pass.steps, last - i), handed.of[k]);
        }
        T d_inputs[kInputs];
        handed = steps[i].pull(weights, handed, d_inputs, d_weights.of);
        for (int j = 0; j < kInputs; ++j) store(pass.d_inputs, input_at(last - i, j), d_inputs[j]);
      }
    }
    RANVIER_UNROLL
    for (int i = 0; i < kWeights; ++i) {
      const T sum = window.scan(d_weights.of[i], T{0}, [](T a, T b) { return a + b; }).total;
      if (window.slot() == 0) store(pass.d_weights, at(kWeights, i), sum);
    }
    for (int k = 0; k < kStates && window.slot() == 0; ++k) {
      store(pass.d_initial, at(kStates, k), carried.of[k]);
    }
  }
};

/// An entry point gives `gates` and `is_backward` as literals, so that one variant is compiled.
template <class T, template <class> class Cell>
RANVIER_DEVICE void run_pass(const PassLaunch& launch, uint32_t gates, bool is_backward) {
  for (int64_t task = position().block; task < launch.tasks(); task += position().blocks) {
    const Channel<T, Cell> channel(launch, gates, task);
    is_backward ? channel.backward() : channel.forward();
  }
}

}  // namespace ranvier::rnn::detail
