// Some channels of a cell, swept through time in vector registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "pararnn/tuning.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/pararnn/cells.h"

namespace ranvier::rnn::detail {

inline constexpr int kTileBytes = 128;

template <class T>
constexpr int64_t kTile = kTileBytes / sizeof(T);

[[gnu::noinline]] inline void copy_padded(void* tile, const void* source, size_t bytes) {
  std::memset(tile, 0, kTileBytes);
  std::memcpy(tile, source, bytes);
}

template <class T>
void prefetch_tile(const void* array, int64_t index, int64_t count) {
  if (array == nullptr || count < kTile<T>) return;
  __builtin_prefetch(static_cast<const T*>(array) + index);
  __builtin_prefetch(static_cast<const T*>(array) + index + kTile<T> / 2);
}

/// Adjacent channels, as registers of `kBytes`. Every instruction set returns it in memory.
template <class T, int kBytes>
struct Tile {
  using Register [[gnu::vector_size(kBytes)]] = T;
  static constexpr int kRegisters = kTileBytes / kBytes;
  Register of[kRegisters];

  /// The first `count` channels; the rest are zero, as all are if `array` is null.
  static Tile load(const void* array, int64_t index, int64_t count) {
    Tile tile{};
    if (array == nullptr) return tile;
    const T* source = static_cast<const T*>(array) + index;
    T padded[kTile<T>];
    if (count < kTile<T>) {
      copy_padded(padded, source, count * sizeof(T));
      source = padded;
    }
    for (int i = 0; i < kRegisters; ++i) {
      std::memcpy(&tile.of[i], source + i * (kBytes / sizeof(T)), kBytes);
    }
    return tile;
  }

  void store(void* array, int64_t index, int64_t count) const {
    if (array == nullptr) return;
    T* target = static_cast<T*>(array) + index;
    T padded[kTile<T>];
    T* whole = count < kTile<T> ? padded : target;
    for (int i = 0; i < kRegisters; ++i)
      std::memcpy(whole + i * (kBytes / sizeof(T)), &of[i], kBytes);
    if (count < kTile<T>) std::memcpy(target, padded, count * sizeof(T));
  }

  Tile operator+(const Tile& other) const {
    Tile result;
    for (int i = 0; i < kRegisters; ++i) result.of[i] = of[i] + other.of[i];
    return result;
  }
  Tile operator-(const Tile& other) const {
    Tile result;
    for (int i = 0; i < kRegisters; ++i) result.of[i] = of[i] - other.of[i];
    return result;
  }
  Tile operator*(const Tile& other) const {
    Tile result;
    for (int i = 0; i < kRegisters; ++i) result.of[i] = of[i] * other.of[i];
    return result;
  }
  friend Tile operator-(int x, const Tile& y) {
    Tile result;
    for (int i = 0; i < kRegisters; ++i) result.of[i] = static_cast<T>(x) - y.of[i];
    return result;
  }
};

/// Only float has functions that vectorise, so double has no copy for each instruction set.
template <class T, class Kernel>
void with_isa_for(const Kernel& kernel) {
  if constexpr (kIsSame<T, float>) {
    cpu::detail::with_isa(kernel);
  } else {
    cpu::detail::on_baseline(kernel);
  }
}

/// Turns the first tile into values, and sets the second to slopes. Cells call it through a
/// pointer, so their code does not multiply with the choice of nonlinearities.
template <class T, Activation kKind>
void activate_tile(T* tiles) {
  with_isa_for<T>([tiles](auto /*isa*/) {
    T* const values = tiles;
#pragma GCC unroll 1
    for (int i = 0; i < kTile<T>; ++i) {
      const Activated<T> result = activate(kKind, values[i]);
      values[i] = result.value;
      values[kTile<T> + i] = result.slope;
    }
  });
}

template <class T>
constexpr auto kActivators = []<int... kKinds>(std::integer_sequence<int, kKinds...>) {
  return std::array{activate_tile<T, static_cast<Activation>(kKinds)>...};
}(std::make_integer_sequence<int, kActivations>{});

/// The projected inputs of steps `begin` to `end`, from a strip's first channel, and where their
/// cotangents go.
template <class T>
struct Stretch {
  int64_t begin, end;
  const T* inputs;
  T* d_inputs;
  int64_t stride;  ///< Between steps.
};

/// Adjacent channels of one head of one sequence. It takes stretches in the order of its pass.
template <class T>
class Strip {
 public:
  static constexpr int64_t kMostChannels = kStripBytes / sizeof(T);

  Strip(const Pass& pass, int64_t sequence, int64_t channel, int64_t count)
      : pass_(pass), sequence_(sequence), channel_(channel), count_(count) {
    for_rows(weights(), pass.weights, weights_, std::memcpy);
    if (!pass.is_backward) for_rows(states(), pass.initial, carried_, std::memcpy);
  }

  void advance(const Stretch<T>& stretch) {
    constexpr std::array kSweeps{sweep<GruStep, false>, sweep<GruStep, true>,
                                 sweep<LstmStep, false>, sweep<LstmStep, true>};
    kSweeps[2 * pass_.is_lstm + pass_.is_backward](*this, stretch);
  }

  void finish() {
    if (!pass_.is_backward) return;
    const auto write = [](void* own, void* array, size_t bytes) { std::memcpy(array, own, bytes); };
    for_rows(weights(), pass_.d_weights, d_weights_, write);
    for_rows(states(), pass_.d_initial, carried_, write);
  }

 private:
  using Row = T[kMostChannels];

  int states() const { return pass_.is_lstm ? LstmStep<T>::kStates : GruStep<T>::kStates; }
  int weights() const { return pass_.is_lstm ? LstmStep<T>::kWeights : GruStep<T>::kWeights; }

  /// The index in an array of (batch, rows, channels).
  int64_t at(int64_t rows, int64_t row) const {
    return (sequence_ * rows + row) * pass_.channels() + channel_;
  }

  template <class Void, class Copy>
  void for_rows(int rows, Void* array, Row* own, const Copy& copy) const {
    using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
    for (int i = 0; i < rows; ++i) {
      copy(own[i], static_cast<Element*>(array) + at(rows, i), count_ * sizeof(T));
    }
  }

  template <template <class> class Cell, bool kIsBackward>
  static void sweep(Strip& strip, const Stretch<T>& stretch) {
    with_isa_for<T>([&](auto isa) {
      for (int64_t i = 0; i < stretch.end - stretch.begin; ++i) {
        const int64_t t = kIsBackward ? stretch.end - 1 - i : stretch.begin + i;
        for (int64_t c = 0; c < strip.count_; c += kTile<T>) {
          strip.step<Tile<T, isa.kVectorBytes>, Cell, kIsBackward>(stretch, t, c);
        }
      }
    });
  }

  /// Step `t` of the tile that starts `c` channels in.
  template <class V, template <class> class Cell, bool kIsBackward>
  void step(const Stretch<T>& stretch, int64_t t, int64_t c) {
    using Step = Cell<V>;
    constexpr int64_t kAll = kTile<T>;
    const auto gate = [&](int index, const V& x) {
      alignas(64) T both[2 * kAll];
      x.store(both, 0, kAll);
      kActivators<T>[static_cast<int>(activation_of(pass_.gates, index))](both);
      return Activated<V>{V::load(both, 0, kAll), V::load(both, kAll, kAll)};
    };
    const int64_t left = count_ - c;
    const int64_t input = (t - stretch.begin) * stretch.stride + c;
    const int64_t state = at(pass_.steps, t) + c;
    // A strip's rows lie too far apart for the hardware's prefetcher.
    const int64_t coming =
        std::clamp<int64_t>(t + (kIsBackward ? -kAhead : kAhead), 0, pass_.steps - 1);
    for (int k = 0; k < Step::kStates; ++k) {
      prefetch_tile<T>(pass_.states[k], at(pass_.steps, coming) + c, left);
      if (kIsBackward) prefetch_tile<T>(pass_.d_states[k], at(pass_.steps, coming) + c, left);
    }
    V w[Step::kWeights], u[kInputs];
    typename Step::State carried;
    Step cell;
    for (int i = 0; i < Step::kWeights; ++i) w[i] = V::load(weights_[i], c, kAll);
    for (int j = 0; j < kInputs; ++j) u[j] = V::load(stretch.inputs, input + j * pass_.width, left);
    for (int k = 0; k < Step::kStates; ++k) carried.of[k] = V::load(carried_[k], c, kAll);
    if constexpr (kIsBackward) {
      typename Step::State before;
      for (int k = 0; k < Step::kStates; ++k) {
        before.of[k] = V::load(t > 0 ? pass_.states[k] : pass_.initial,
                               t > 0 ? state - pass_.channels() : at(Step::kStates, k) + c, left);
        carried.of[k] = carried.of[k] + V::load(pass_.d_states[k], state, left);
        carried.of[k].store(pass_.adjoints[k], state, left);
      }
      cell.run(w, u, before, gate);
      V dw[Step::kWeights];
      for (int i = 0; i < Step::kWeights; ++i) dw[i] = V::load(d_weights_[i], c, kAll);
      carried = cell.pull(w, carried, u, dw);
      for (int i = 0; i < Step::kWeights; ++i) dw[i].store(d_weights_[i], c, kAll);
      for (int j = 0; j < kInputs; ++j) u[j].store(stretch.d_inputs, input + j * pass_.width, left);
    } else {
      cell.run(w, u, carried, gate);
      carried = cell.next;
      for (int k = 0; k < Step::kStates; ++k) carried.of[k].store(pass_.states[k], state, left);
    }
    for (int k = 0; k < Step::kStates; ++k) carried.of[k].store(carried_[k], c, kAll);
  }

  alignas(64) Row weights_[LstmStep<T>::kWeights]{};
  Row d_weights_[LstmStep<T>::kWeights]{};
  Row carried_[LstmStep<T>::kStates]{};  ///< The state, or going backward its cotangent.
  const Pass& pass_;
  int64_t sequence_, channel_, count_;
};

}  // namespace ranvier::rnn::detail
