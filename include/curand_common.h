// brainevent's names for cuRAND's Philox draws.
#pragma once

#include <curand_kernel.h>

__device__ inline float curand_normal_f32(curandStatePhilox4_32_10_t* state) {
  return curand_normal(state);
}
__device__ inline double curand_normal_f64(curandStatePhilox4_32_10_t* state) {
  return curand_normal_double(state);
}
__device__ inline float curand_uniform_f32(curandStatePhilox4_32_10_t* state) {
  return curand_uniform(state);
}
__device__ inline double curand_uniform_f64(curandStatePhilox4_32_10_t* state) {
  return curand_uniform_double(state);
}
