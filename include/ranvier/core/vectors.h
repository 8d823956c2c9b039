// The dense operands and results of products: one vector or a batch, of any element type.
#pragma once

#include "ranvier/core/dtype.h"
#include "ranvier/core/events.h"

namespace ranvier {

/// How a batch lies in memory: row-major (batch, size), or row-major (size, batch).
enum class BatchAxis : uint8_t { kFirst, kLast };

/// `batch` vectors of `size` neurons each.
struct VectorShape {
  int64_t size = 0;
  int64_t batch = 1;
  BatchAxis batch_axis = BatchAxis::kFirst;

  RANVIER_HOST_DEVICE int64_t neuron_stride() const {
    return batch_axis == BatchAxis::kFirst ? 1 : batch;
  }
  RANVIER_HOST_DEVICE int64_t batch_stride() const {
    return batch_axis == BatchAxis::kFirst ? size : 1;
  }
  RANVIER_HOST_DEVICE int64_t offset(int64_t vector, int64_t neuron) const {
    return vector * batch_stride() + neuron * neuron_stride();
  }
};

/// An operand. Events may have any element type; values are floating-point. `shape` counts
/// neurons and vectors even where the array is packed.
struct Input {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  VectorShape shape;
  Reading reading = Reading::kValues;

  /// Whether a packed operand has an event there.
  RANVIER_HOST_DEVICE bool bit(int64_t vector, int64_t neuron) const {
    const auto* words = static_cast<const uint32_t*>(data);
    VectorShape packed = shape;
    if (reading == Reading::kBits) {
      packed.size = ceil_div<int64_t>(shape.size, 32);
      return (words[packed.offset(vector, neuron / 32)] >> (neuron % 32)) & 1U;
    }
    packed.batch = ceil_div<int64_t>(shape.batch, 32);
    return (words[packed.offset(vector / 32, neuron)] >> (vector % 32)) & 1U;
  }
};

/// What an element of an unpacked operand counts as. Under a sparse reading, 0 means silent.
template <class Sum, class T>
RANVIER_HOST_DEVICE Sum count_as(T element, Reading reading) {
  return reading == Reading::kEvents ? static_cast<Sum>(is_event(element)) : convert<Sum>(element);
}

/// A floating-point result. Products overwrite all of it.
struct Output {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  VectorShape shape;
};

template <class T>
RANVIER_HOST_DEVICE Input events(const T* data, VectorShape shape) {
  return {data, dtype_of<T>(), shape, Reading::kEvents};
}

template <class T>
RANVIER_HOST_DEVICE Input values(const T* data, VectorShape shape) {
  return {data, dtype_of<T>(), shape, Reading::kValues};
}

template <class T>
RANVIER_HOST_DEVICE Output output(T* data, VectorShape shape) {
  return {data, dtype_of<T>(), shape};
}

}  // namespace ranvier
