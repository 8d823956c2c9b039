// The view of an array that a kernel receives.
#pragma once

#include "ranvier/kernel/dtype.h"

namespace ranvier {
namespace kernel {

inline constexpr int kMaxDim = 8;

/// A row-major array that somebody else owns. It is trivially copyable, so it can be passed to a
/// CUDA kernel. Misuse throws CheckError on the host; device code is not checked.
class Tensor {
  using Place = detail::Place;

 public:
  Tensor() = default;

  RANVIER_KERNEL_INLINE Tensor(void* data, const int64_t* shape, int ndim, DType dtype,
                               [[maybe_unused]] Place place = Place::here())
      : data_(data), ndim_(ndim), dtype_(dtype) {
#ifndef __CUDA_ARCH__
    if (ndim < 0 || ndim > kMaxDim) detail::fail(place, "a tensor has 0 to 8 axes, not %d", ndim);
#endif
    numel_ = 1;
    for (int axis = ndim; axis-- > 0;) {
      shape_[axis] = shape[axis];
      strides_[axis] = numel_;
      numel_ *= shape[axis];
    }
  }

  RANVIER_KERNEL_INLINE void* data() const { return data_; }
  RANVIER_KERNEL_INLINE void* data_ptr() const { return data_; }

  /// Checks that T is the tensor's element type.
  template <class T>
  RANVIER_KERNEL_INLINE T* data_ptr([[maybe_unused]] Place place = Place::here()) const {
#ifndef __CUDA_ARCH__
    constexpr detail::Access kAccess = detail::access_of(static_cast<T*>(nullptr));
    if (!kAccess.allows(dtype_)) {
      detail::fail(place,
                   "a tensor of %s was read as %s; convert the array, or cast data_ptr() to "
                   "reinterpret its bytes",
                   dtype_name(dtype_), dtype_name(kAccess.own));
    }
#endif
    return static_cast<T*>(data_);
  }

  RANVIER_KERNEL_INLINE int64_t size(int axis, Place place = Place::here()) const {
    return shape_[checked(axis, place)];
  }
  RANVIER_KERNEL_INLINE int64_t shape(int axis, Place place = Place::here()) const {
    return size(axis, place);
  }
  /// In elements.
  RANVIER_KERNEL_INLINE int64_t stride(int axis, Place place = Place::here()) const {
    return strides_[checked(axis, place)];
  }

  RANVIER_KERNEL_INLINE int ndim() const { return ndim_; }
  RANVIER_KERNEL_INLINE const int64_t* shape_ptr() const { return shape_; }
  RANVIER_KERNEL_INLINE const int64_t* strides_ptr() const { return strides_; }
  RANVIER_KERNEL_INLINE DType dtype() const { return dtype_; }
  RANVIER_KERNEL_INLINE size_t element_size() const { return dtype_size(dtype_); }
  RANVIER_KERNEL_INLINE int64_t numel() const { return numel_; }
  RANVIER_KERNEL_INLINE size_t nbytes() const {
    return static_cast<size_t>(numel_) * element_size();
  }
  RANVIER_KERNEL_INLINE bool is_contiguous() const { return true; }

  int numel_checked_int(Place place = Place::here()) const {
    if (numel_ > INT32_MAX) {
      detail::fail(place, "%lld elements do not fit in an int; use numel()",
                   static_cast<long long>(numel_));
    }
    return static_cast<int>(numel_);
  }

 private:
  RANVIER_KERNEL_INLINE int checked(int axis, [[maybe_unused]] Place place) const {
#ifndef __CUDA_ARCH__
    if (axis < 0 || axis >= ndim_) {
      detail::fail(place, "axis %d does not exist in a tensor of rank %d", axis, ndim_);
    }
#endif
    return axis;
  }

  void* data_ = nullptr;
  int64_t shape_[kMaxDim] = {};
  int64_t strides_[kMaxDim] = {};
  int64_t numel_ = 0;
  int ndim_ = 0;
  DType dtype_ = DType::Invalid;
};

}  // namespace kernel
}  // namespace ranvier
