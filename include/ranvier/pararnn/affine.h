// The element of a linear recurrence y[t] = J[t] y[t - 1] + r[t], and where a scan finds it.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier::rnn::detail {

template <class T, int kSize>
struct Vector {
  T of[kSize];
};

/// A product of many Jacobians can overflow where no value does, so zero stays zero.
template <class T>
RANVIER_HOST_DEVICE T scaled(T factor, T value) {
  return value == 0 ? T{0} : factor * value;
}

/// y -> matrix y + offset. Such maps compose associatively, which is what lets a scan be parallel.
template <class T, int kSize>
struct Affine {
  T matrix[kSize][kSize];
  Vector<T, kSize> offset;

  RANVIER_HOST_DEVICE static Affine identity() {
    Affine map{};
    for (int i = 0; i < kSize; ++i) map.matrix[i][i] = 1;
    return map;
  }

  RANVIER_HOST_DEVICE Vector<T, kSize> operator()(const Vector<T, kSize>& y) const {
    Vector<T, kSize> image = offset;
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) image.of[i] += scaled(matrix[i][j], y.of[j]);
    }
    return image;
  }

  RANVIER_HOST_DEVICE Affine after(const Affine& first) const {
    Affine both{{}, (*this)(first.offset)};
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) {
        for (int k = 0; k < kSize; ++k) both.matrix[i][k] += matrix[i][j] * first.matrix[j][k];
      }
    }
    return both;
  }
};

/// Independent recurrences of `size` components each, `blocks` of them in each sequence.
///
/// The adjoint scan is y[t] = J[t + 1]' y[t + 1] + r[t], from the last step to the first. Kernels
/// count *positions*, in the order in which they are computed. Position 0 has no matrix, so neither
/// direction reads J[0].
struct Scan {
  int64_t batch, steps, blocks, size;
  bool is_adjoint;
  const void* matrices;  ///< (batch, steps, blocks, size, size)
  const void* offsets;   ///< (batch, steps, blocks, size)
  void* results;         ///< Like `offsets`.

  /// The index in `offsets` and `results` of the position's first component.
  RANVIER_HOST_DEVICE int64_t vector_at(int64_t sequence, int64_t position, int64_t block) const {
    const int64_t step = is_adjoint ? steps - 1 - position : position;
    return ((sequence * steps + step) * blocks + block) * size;
  }

  /// The index in `matrices` that goes with `vector_at` a position above 0.
  RANVIER_HOST_DEVICE int64_t matrix_at(int64_t vector) const {
    return (is_adjoint ? vector + blocks * size : vector) * size;
  }

  template <class T, int kSize>
  RANVIER_HOST_DEVICE Affine<T, kSize> map_at(int64_t vector, bool has_matrix) const {
    Affine<T, kSize> map{};
    for (int i = 0; i < kSize; ++i) map.offset.of[i] = static_cast<const T*>(offsets)[vector + i];
    if (!has_matrix) return map;
    const T* stored = static_cast<const T*>(matrices) + matrix_at(vector);
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) {
        map.matrix[i][j] = is_adjoint ? stored[j * kSize + i] : stored[i * kSize + j];
      }
    }
    return map;
  }
};

}  // namespace ranvier::rnn::detail
