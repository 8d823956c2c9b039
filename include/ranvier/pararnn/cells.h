// One step of a diagonal GRU or LSTM, and its derivative. A cell's channels are independent, so V
// is one channel's number on a GPU, and several channels' on a CPU.
//
// A step is built from the weights, the three projected inputs, the state before, and
// `gate(index, x)`, which applies a nonlinearity. `pull` takes the cotangent of `next`. It returns
// that of the state before, sets those of the inputs, and adds to those of the weights.
#pragma once

#include "ranvier/pararnn/activations.h"
#include "ranvier/pararnn/affine.h"

namespace ranvier::rnn::detail {

inline constexpr int kInputs = 3;

/// Rows of the weights. The biases of the inputs come first.
enum Weight : uint8_t { kA0 = kInputs, kA1, kA2, kC0, kC1 };

template <class V>
struct GruStep {
  static constexpr int kStates = 1, kWeights = kA2 + 1;
  using State = Vector<V, kStates>;

  V h;
  Activated<V> update, reset, fresh;
  State next;

  template <class Gate>
  RANVIER_HOST_DEVICE void run(const V* w, const V* u, const State& before, const Gate& gate) {
    h = before.of[0];
    update = gate(0, w[kA0] * h + (u[0] + w[0]));
    reset = gate(1, w[kA1] * h + (u[1] + w[1]));
    fresh = gate(2, w[kA2] * h * reset.value + (u[2] + w[2]));
    next = {{(1 - update.value) * h + update.value * fresh.value}};
  }

  RANVIER_HOST_DEVICE State pull(const V* w, const State& l, V* du, V* dw) const {
    du[0] = l.of[0] * (fresh.value - h) * update.slope;
    du[2] = l.of[0] * update.value * fresh.slope;
    du[1] = du[2] * w[kA2] * h * reset.slope;
    const V through_reset = du[2] * reset.value;
    for (int i = 0; i < kInputs; ++i) dw[i] = dw[i] + du[i];
    dw[kA0] = dw[kA0] + du[0] * h;
    dw[kA1] = dw[kA1] + du[1] * h;
    dw[kA2] = dw[kA2] + through_reset * h;
    return {
        {l.of[0] * (1 - update.value) + du[0] * w[kA0] + du[1] * w[kA1] + through_reset * w[kA2]}};
  }
};

/// With coupled input and forget gates, and peepholes. The state is (c, h).
template <class V>
struct LstmStep {
  static constexpr int kStates = 2, kWeights = kC1 + 1;
  using State = Vector<V, kStates>;

  V c, h;
  Activated<V> forget, output, fresh, shown;
  State next;

  template <class Gate>
  RANVIER_HOST_DEVICE void run(const V* w, const V* u, const State& before, const Gate& gate) {
    c = before.of[0];
    h = before.of[1];
    forget = gate(0, w[kA0] * h + w[kC0] * c + (u[0] + w[0]));
    fresh = gate(2, w[kA2] * h + (u[2] + w[2]));
    next.of[0] = forget.value * c + (1 - forget.value) * fresh.value;
    output = gate(1, w[kA1] * h + w[kC1] * next.of[0] + (u[1] + w[1]));
    shown = gate(3, next.of[0]);
    next.of[1] = output.value * shown.value;
  }

  RANVIER_HOST_DEVICE State pull(const V* w, const State& l, V* du, V* dw) const {
    du[1] = l.of[1] * shown.value * output.slope;
    const V dc = l.of[0] + l.of[1] * output.value * shown.slope + du[1] * w[kC1];
    du[0] = dc * (c - fresh.value) * forget.slope;
    du[2] = dc * (1 - forget.value) * fresh.slope;
    for (int i = 0; i < kInputs; ++i) {
      dw[i] = dw[i] + du[i];
      dw[kA0 + i] = dw[kA0 + i] + du[i] * h;
    }
    dw[kC0] = dw[kC0] + du[0] * c;
    dw[kC1] = dw[kC1] + du[1] * next.of[0];
    return {{dc * forget.value + du[0] * w[kC0], du[0] * w[kA0] + du[1] * w[kA1] + du[2] * w[kA2]}};
  }
};

/// A byte for each of a cell's nonlinearities, the first lowest.
RANVIER_HOST_DEVICE Activation activation_of(uint32_t gates, int index) {
  return static_cast<Activation>(gates >> (8 * index));
}

/// A cell's pass over whole sequences, forward or backward. There are `heads * width` channels.
struct Pass {
  int64_t batch, steps, heads, width;
  bool is_lstm, is_backward;
  uint32_t gates;

  const void* weights;  ///< (batch, kWeights, channels)
  const void* initial;  ///< (batch, kStates, channels)
  const void* inputs;  ///< (heads, batch, steps, kInputs, width), as a batched product leaves them.
  void* states[2];     ///< Each (batch, steps, channels). The backward pass only reads them.

  // Forward. A CPU needs no iteration and ignores these.
  int64_t most_iterations;
  bool stops_early;  ///< After a correction within the tolerance.
  bool is_checked;   ///< If not, the correction after the last iteration is not computed.
  double relaxation, tolerance;
  void* errors;  ///< (batch, channels): the last correction, relative to the states.

  // Backward. Each is shaped like what it is the cotangent of.
  const void* d_states[2];  ///< Null for zeros.
  void* adjoints[2];        ///< The states' cotangents with later steps' shares. Null if unwanted.
  void* d_weights;
  void* d_initial;
  void* d_inputs;  ///< May be `inputs`.

  RANVIER_HOST_DEVICE int64_t channels() const { return heads * width; }

  /// The index of a channel's first input at step 0. Each further one is `width` on.
  RANVIER_HOST_DEVICE int64_t inputs_at(int64_t sequence, int64_t channel) const {
    return (channel / width * batch + sequence) * steps * kInputs * width + channel % width;
  }
};

}  // namespace ranvier::rnn::detail
