// One head of a cell with its projection, a few steps at a time. The projected inputs, three times
// the size of the states, then never leave the cache; the backward pass computes them again.
#pragma once

#include <vector>

#include "pararnn/cpu_strip.h"
#include "pararnn/recurrence.h"
#include "pararnn/tuning.h"

namespace ranvier::rnn::detail {

/// A matrix padded with zeros to whole patches, whichever way it is read.
class Padded {
 public:
  /// An odd number of cache lines to a row, so that a column uses every set of the cache.
  Padded(int64_t rows, int64_t columns)
      : columns_(columns),
        stride_(ceil_div<int64_t>(columns, kPatchColumns) * kPatchColumns + kLine),
        lines_((rows + kPatchRows) * stride_ / kLine) {}

  int64_t stride() const { return stride_; }
  float* row(int64_t index) { return reinterpret_cast<float*>(lines_.data()) + index * stride_; }

  void read(const float* array, int64_t rows, int64_t stride) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(array + i * stride, columns_, row(i));
  }
  void write(float* array, int64_t rows, int64_t stride) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(row(i), columns_, array + i * stride);
  }

  /// Sets `rows` rows to a b, where a has `depth` columns; or adds a' b, where a has `depth` rows.
  [[gnu::noinline]] void multiply(Padded& a, Padded& b, int64_t rows, int64_t depth, bool adds) {
    const int64_t down = adds ? 1 : a.stride_;
    const int64_t across = adds ? a.stride_ : 1;
    cpu::detail::with_isa([&](auto isa) {
      using Register [[gnu::vector_size(isa.kVectorBytes), gnu::may_alias]] = float;
      // The sums take three quarters of the registers.
      constexpr int kWide = isa.kIsa == cpu::Isa::kAvx512 ? 4 : 2;
      for (int64_t column = 0; column < columns_; column += kWide * isa.kVectorBytes / 4) {
        for (int64_t top = 0; top < rows; top += kPatchRows) {
          Register sums[kPatchRows][kWide]{};
          const float* left = a.row(0) + top * down;
          const float* right = b.row(0) + column;
          for (int64_t k = 0; k < depth; ++k, left += across, right += b.stride_) {
            for (int i = 0; i < kPatchRows; ++i) {
              for (int j = 0; j < kWide; ++j) {
                sums[i][j] += left[i * down] * reinterpret_cast<const Register*>(right)[j];
              }
            }
          }
#pragma GCC unroll 6
          for (int i = 0; i < kPatchRows; ++i) {
            Register* target = reinterpret_cast<Register*>(row(top + i) + column);
#pragma GCC unroll 4
            for (int j = 0; j < kWide; ++j) target[j] = adds ? target[j] + sums[i][j] : sums[i][j];
          }
        }
      }
    });
  }

 private:
  static constexpr int64_t kLine = 16;
  struct alignas(64) Line {
    float of[kLine];
  };

  int64_t columns_, stride_;
  std::vector<Line> lines_;
};

inline void sweep_head(const Pass& pass, const Projection& projection, int64_t sequence,
                       int64_t head) {
  constexpr int64_t kStrip = Strip<float>::kMostChannels;
  const int64_t ins = projection.inputs;
  const int64_t outs = kInputs * pass.width;
  const int64_t matrix_at = (sequence * pass.heads + head) * ins * outs;
  const int64_t backward = pass.is_backward ? 1 : 0;  // Only that pass needs the last three.
  Padded x(kStretch, ins), matrix(ins, outs), u(kStretch, outs);
  Padded dx(backward * kStretch, ins), d_matrix(backward * ins, outs), turned(backward * outs, ins);
  matrix.read(projection.matrices + matrix_at, ins, outs);
  for (int64_t i = 0; i < backward * ins; ++i) {
    for (int64_t j = 0; j < outs; ++j) turned.row(j)[i] = matrix.row(i)[j];
  }
  std::vector<Strip<float>> strips;
  strips.reserve(ceil_div(pass.width, kStrip));
  for (int64_t c = 0; c < pass.width; c += kStrip) {
    strips.emplace_back(pass, sequence, head * pass.width + c, std::min(kStrip, pass.width - c));
  }
  for (int64_t done = 0; done < pass.steps; done += kStretch) {
    const int64_t steps = std::min(kStretch, pass.steps - done);
    const int64_t begin = pass.is_backward ? pass.steps - done - steps : done;
    const int64_t x_at = ((sequence * pass.steps + begin) * pass.heads + head) * ins;
    x.read(static_cast<const float*>(pass.inputs) + x_at, steps, pass.heads * ins);
    u.multiply(x, matrix, steps, ins, false);
    for (int64_t c = 0; c < pass.width; c += kStrip) {
      strips[c / kStrip].advance({begin, begin + steps, u.row(0) + c, u.row(0) + c, u.stride()});
    }
    if (!pass.is_backward) continue;
    d_matrix.multiply(x, u, ins, steps, true);
    dx.multiply(u, turned, steps, outs, false);
    dx.write(static_cast<float*>(pass.d_inputs) + x_at, steps, pass.heads * ins);
  }
  for (Strip<float>& strip : strips) strip.finish();
  if (pass.is_backward) d_matrix.write(projection.d_matrices + matrix_at, ins, outs);
}

}  // namespace ranvier::rnn::detail
