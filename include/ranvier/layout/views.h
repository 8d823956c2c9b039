// Element types, shapes, values and strided views, as the layout plans take them. C++17.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "ranvier/core/dtype.h"

namespace ranvier::layout {

/// The most axes that a plan takes.
inline constexpr int kMaxRank = 8;

using Element = DType;

template <class T>
constexpr Element element_of() {
  if constexpr (std::is_arithmetic_v<T> || kIsHalf<T>) {
    static_assert(sizeof(T) <= 8, "not an element type of Ranvier");
    return dtype_of<T>();
  } else {
    static_assert(std::is_floating_point_v<decltype(T{}.imag())> && sizeof(T) <= 16,
                  "not an element type of Ranvier; name the Element, and pass a void pointer");
    return sizeof(T) == 8 ? Element::kComplex64 : Element::kComplex128;
  }
}

/// The element type of a kernel's Tensor.
template <class Tensor, class = decltype(std::declval<Tensor>().shape_ptr())>
Element element_of(const Tensor& tensor) {
  return tensor.dtype();
}

/// One number for each axis: extents, strides, shifts or flags.
class Dims {
 public:
  /// Beyond kMaxRank, there is room for the axes that JAX's vmap adds.
  static constexpr int kCapacity = 2 * kMaxRank;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.size()) {}

  /// A list that is too long keeps its length, so that a plan can refuse it.
  Dims(const int64_t* values, size_t count)
      : rank_(static_cast<int>(count < INT32_MAX ? count : INT32_MAX)) {
    for (int axis = 0; axis < rank_ && axis < kCapacity; ++axis) values_[axis] = values[axis];
  }

  int rank() const { return rank_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }

  friend bool operator==(const Dims& a, const Dims& b) {
    return a.rank_ == b.rank_ && std::memcmp(a.values_, b.values_, sizeof(values_)) == 0;
  }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  int rank_ = 0;
  int64_t values_[kCapacity] = {};
};

/// The shape of a kernel's Tensor.
template <class Tensor, class = decltype(std::declval<Tensor>().shape_ptr())>
Dims shape_of(const Tensor& tensor) {
  return Dims(tensor.shape_ptr(), static_cast<size_t>(tensor.ndim()));
}

/// The strides of a contiguous array.
inline Dims row_major(const Dims& shape) {
  Dims stride = shape;
  uint64_t count = 1;  // It may wrap, for a shape that any plan refuses.
  for (int axis = shape.rank() <= Dims::kCapacity ? shape.rank() : 0; axis-- > 0;) {
    stride[axis] = static_cast<int64_t>(count);
    count *= static_cast<uint64_t>(shape[axis]);
  }
  return stride;
}

/// A value with its type. By default it is zero, of every type.
struct Scalar {
  Element element = Element::kNone;
  uint64_t bits[2] = {};

  Scalar() = default;

  template <class T, class = std::enable_if_t<!std::is_same_v<T, Scalar>>>
  Scalar(T value) : element(element_of<T>()) {
    std::memcpy(bits, &value, sizeof(T));
  }

  /// For the types that C++ lacks.
  static Scalar from_bits(Element type, uint64_t low) {
    Scalar scalar;
    scalar.element = type;
    scalar.bits[0] = low;
    return scalar;
  }
};

/// Element i of a view is `data[offset + i . stride]`, in a buffer of `size` elements. Strides may
/// be negative; in an input they may be zero, which broadcasts.
template <class Void>
struct View {
  Void* data = nullptr;
  Element element = Element::kNone;
  int64_t size = 0;
  Dims shape;
  Dims stride;
  int64_t offset = 0;

  View() = default;

  View(Void* buffer, Element type, int64_t elements, const Dims& extents, const Dims& strides,
       int64_t first = 0)
      : data(buffer),
        element(type),
        size(elements),
        shape(extents),
        stride(strides),
        offset(first) {}
  View(Void* buffer, Element type, int64_t elements, const Dims& extents)
      : View(buffer, type, elements, extents, row_major(extents)) {}

  /// The same two, with the element type of the pointer.
  template <class T>
  View(T* buffer, int64_t elements, const Dims& extents, const Dims& strides, int64_t first = 0)
      : View(buffer, element_of<std::remove_const_t<T>>(), elements, extents, strides, first) {}
  template <class T>
  View(T* buffer, int64_t elements, const Dims& extents)
      : View(buffer, elements, extents, row_major(extents)) {}

  /// The whole of a kernel's Tensor.
  template <class Tensor, class = decltype(std::declval<Tensor>().shape_ptr())>
  View(const Tensor& tensor)
      : View(tensor.data(), element_of(tensor), tensor.numel(), shape_of(tensor)) {}

  /// An output may serve as an input.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  View(const View<Other>& other)
      : View(other.data, other.element, other.size, other.shape, other.stride, other.offset) {}
};

using TensorRef = View<const void>;
using TensorMut = View<void>;

}  // namespace ranvier::layout
