// brainevent's names for ranvier/kernel/cuda.h, and its macros for reading and writing elements.
#pragma once

#include <cstdint>

#include "ranvier/kernel/cuda.h"

__device__ inline float warp_reduce_sum_f32(float v) { return ranvier::kernel::warp_sum(v); }
__device__ inline double warp_reduce_sum_f64(double v) { return ranvier::kernel::warp_sum(v); }
__device__ inline float warp_reduce_max_f32(float v) { return ranvier::kernel::warp_max(v); }
__device__ inline double warp_reduce_max_f64(double v) { return ranvier::kernel::warp_max(v); }
__device__ inline float warp_reduce_min_f32(float v) { return ranvier::kernel::warp_min(v); }
__device__ inline double warp_reduce_min_f64(double v) { return ranvier::kernel::warp_min(v); }

__device__ inline void atomic_add_f32(float* sum, float v) { ranvier::kernel::atomic_add(sum, v); }
__device__ inline void atomic_add_f64(double* sum, double v) {
  ranvier::kernel::atomic_add(sum, v);
}
__device__ inline void atomic_add_f16(__half* sum, float v) { ranvier::kernel::atomic_add(sum, v); }
__device__ inline void atomic_add_bf16(__nv_bfloat16* sum, float v) {
  ranvier::kernel::atomic_add(sum, v);
}

// READ_* converts an element to its accumulator type, ACC_T_*, and WRITE_* converts it back.
#define READ_F16(x) __half2float(x)
#define READ_BF16(x) __bfloat162float(x)
#define READ_F32(x) (x)
#define READ_F64(x) (x)

#define WRITE_F16(x) __float2half(x)
#define WRITE_BF16(x) __float2bfloat16(x)
#define WRITE_F32(x) (x)
#define WRITE_F64(x) (x)

#define ACC_T_F16 float
#define ACC_T_BF16 float
#define ACC_T_F32 float
#define ACC_T_F64 double

#define ZERO_F16 0.0f
#define ZERO_BF16 0.0f
#define ZERO_F32 0.0f
#define ZERO_F64 0.0

#define IS_ACTIVE_F16(s) (READ_F16(s) > 0.0f)
#define IS_ACTIVE_BF16(s) (READ_BF16(s) > 0.0f)
#define IS_ACTIVE_F32(s) ((s) > 0.0f)
#define IS_ACTIVE_F64(s) ((s) > 0.0)
#define IS_ACTIVE_FLOAT(s) ((s) > 0.0f)
#define IS_ACTIVE_BOOL(s) ((s) != 0)
