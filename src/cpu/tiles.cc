#include "ranvier/cpu/tiles.h"

#include "cpu/any_rows.h"
#include "ranvier/cpu/per_synapse.h"

namespace ranvier::cpu::detail {
namespace {

/// to[i * to_stride] = convert(from[i * from_stride]), vectorised where both strides are 1.
template <class From, class To, class Convert>
void copy_strided(const From* from, int64_t from_stride, To* __restrict to, int64_t to_stride,
                  int64_t count, const Convert& convert_one) {
  if (from_stride == 1 && to_stride == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert_one(from[i], to[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    to[i * to_stride] = convert_one(from[i * from_stride], to[i * to_stride]);
  }
}

template <class Sum>
void store_strided(const Sum* sums, int64_t stride, void* result, DType dtype, int64_t first,
                   int64_t result_stride, int64_t count, bool accumulate) {
  visit_floating(dtype, [&]<class T>(TypeTag<T>) {
    T* to = static_cast<T*>(result) + first;
    if (accumulate) {
      copy_strided(sums, stride, to, result_stride, count,
                   [](Sum sum, const T& old) { return convert<T>(convert<Sum>(old) + sum); });
    } else {
      copy_strided(sums, stride, to, result_stride, count,
                   [](Sum sum, const T& /*old*/) { return convert<T>(sum); });
    }
  });
}

/// Reads `count` neurons of one vector.
template <class Sum>
void load_strided(const Input& input, int64_t vector, int64_t first, int64_t count, Sum* to,
                  int64_t stride) {
  if (is_packed(input.reading)) {
    for (int64_t i = 0; i < count; ++i) to[i * stride] = input.bit(vector, first + i) ? 1 : 0;
    return;
  }
  const bool is_binary = input.reading == Reading::kEvents || input.dtype == DType::kBool;
  visit_dtype(input.dtype, [&]<class T>(TypeTag<T>) {
    const T* from = static_cast<const T*>(input.data) + input.shape.offset(vector, first);
    if (is_binary) {
      copy_strided(from, input.shape.neuron_stride(), to, stride, count,
                   [](T raw, const Sum& /*old*/) { return count_as<Sum>(raw, Reading::kEvents); });
    } else {
      copy_strided(from, input.shape.neuron_stride(), to, stride, count,
                   [](T raw, const Sum& /*old*/) { return convert<Sum>(raw); });
    }
  });
}

/// to[j][i] = from[i][j], four by four. Both extents are multiples of four.
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t cols, float* to,
               int64_t to_stride) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  for (int64_t i = 0; i < rows; i += 4) {
    for (int64_t j = 0; j < cols; j += 4) {
      const auto in = [&](int64_t k) {
        return *reinterpret_cast<const Four*>(from + (i + k) * from_stride + j);
      };
      const auto out = [&](int64_t k, Four four) {
        *reinterpret_cast<Four*>(to + (j + k) * to_stride + i) = four;
      };
      const Four low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
      const Four low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
      const Four high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
      const Four high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
      out(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      out(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      out(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      out(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
  }
}

/// Whether `transpose` can move these neurons between an array and tiles.
template <class Sum>
bool goes_in_fours(DType dtype, const VectorShape& shape, int lanes, int64_t neurons) {
  return kIsSame<Sum, float> && dtype == DType::kFloat32 && shape.neuron_stride() == 1 &&
         lanes % 4 == 0 && neurons % 4 == 0;
}

}  // namespace

template <class Sum>
Tiles<Sum> stage(const Input& input, int lanes, Resources& resources) {
  const VectorShape& shape = input.shape;
  const int64_t count = ceil_div<int64_t>(shape.batch, lanes);
  if (is_staged<Sum>(input, lanes)) {
    return {static_cast<const Sum*>(input.data), lanes, shape.size, count};
  }
  Sum* data = resources.take<Sum>(count * lanes * shape.size);
  const auto stage_neurons = [&](int64_t begin, int64_t end) {
    // A block of a tile, and of a transposed input, stays in L1 while its lanes are filled.
    const int64_t block = shape.batch == 1 ? end - begin : 64;
    for (int64_t first = begin; first < end; first += block) {
      const int64_t neurons = std::min(block, end - first);
      const bool in_fours =
          !is_binary(input.reading) && goes_in_fours<Sum>(input.dtype, shape, lanes, neurons);
      for (int64_t vector = 0; vector < shape.batch; ++vector) {
        Sum* tile = data + (vector / lanes * shape.size + first) * lanes;
        if (vector % lanes == 0 && vector + lanes > shape.batch) {
          std::fill_n(tile, neurons * lanes, Sum{0});
        }
        if (in_fours && vector + 4 <= shape.batch && vector % 4 == 0) {
          transpose(static_cast<const float*>(input.data) + shape.offset(vector, first), shape.size,
                    4, neurons, reinterpret_cast<float*>(tile) + vector % lanes, lanes);
          vector += 3;
        } else {
          load_strided(input, vector, first, neurons, tile + vector % lanes, lanes);
        }
      }
    }
  };
  resources.for_ranges(shape.size, shape.size * shape.batch, kTaskElements, stage_neurons);
  return {data, lanes, shape.size, count};
}

template <class Sum>
void Sink::store(int64_t tile, int lanes, int64_t first, int64_t count, const Sum* sums) const {
  const VectorShape& shape = output.shape;
  const int64_t vectors = std::min<int64_t>(lanes, shape.batch - tile * lanes);
  int64_t lane = 0;
  if (!accumulate && goes_in_fours<Sum>(output.dtype, shape, lanes, count)) {
    for (; lane + 4 <= vectors; lane += 4) {
      transpose(reinterpret_cast<const float*>(sums) + lane, lanes, count, 4,
                static_cast<float*>(output.data) + shape.offset(tile * lanes + lane, first),
                shape.size);
    }
  }
  for (; lane < vectors; ++lane) {
    store_strided(sums + lane, lanes, output.data, output.dtype,
                  shape.offset(tile * lanes + lane, first), shape.neuron_stride(), count,
                  accumulate);
  }
}

template <class Sum>
void EntrySink::store(int64_t first, int64_t count, const Sum* sums) const {
  if (!permutation.present())
    return store_strided(sums, 1, data, dtype, first, 1, count, accumulate);
  int64_t buffer[kRunLength];
  add_at(read_places(permutation, first, count, entries, buffer), count, sums);
}

template Tiles<float> stage(const Input&, int, Resources&);
template Tiles<double> stage(const Input&, int, Resources&);
template void Sink::store(int64_t, int, int64_t, int64_t, const float*) const;
template void Sink::store(int64_t, int, int64_t, int64_t, const double*) const;
template void EntrySink::store(int64_t, int64_t, const float*) const;
template void EntrySink::store(int64_t, int64_t, const double*) const;

}  // namespace ranvier::cpu::detail
