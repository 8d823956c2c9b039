// The buffers that each layout plan takes.
#pragma once

#include "ranvier/layout/problem.h"

namespace ranvier::layout {

struct UnaryArgs {
  TensorRef x;
  TensorMut y;

  template <class F>
  void visit(const F& f) const {
    f({&x, 1, &y, 1});
  }
};
using FlipArgs = UnaryArgs;
using PadArgs = UnaryArgs;
using PermuteArgs = UnaryArgs;
using RepeatArgs = UnaryArgs;
using RollArgs = UnaryArgs;

struct UnaryBackwardArgs {
  TensorRef dy;
  TensorMut dx;

  template <class F>
  void visit(const F& f) const {
    f({&dy, 1, &dx, 1});
  }
};
using FlipBackwardArgs = UnaryBackwardArgs;
using PadBackwardArgs = UnaryBackwardArgs;
using PermuteBackwardArgs = UnaryBackwardArgs;
using RepeatBackwardArgs = UnaryBackwardArgs;
using RollBackwardArgs = UnaryBackwardArgs;

struct TrilArgs {
  TensorRef input;
  TensorMut output;

  template <class F>
  void visit(const F& f) const {
    f({&input, 1, &output, 1});
  }
};
using TriuArgs = TrilArgs;

struct TrilBackwardArgs {
  TensorRef grad_output;
  TensorMut grad_input;

  template <class F>
  void visit(const F& f) const {
    f({&grad_output, 1, &grad_input, 1});
  }
};
using TriuBackwardArgs = TrilBackwardArgs;

struct ConcatArgs {
  TensorRef a, b;
  TensorMut y;

  template <class F>
  void visit(const F& f) const {
    const TensorRef inputs[] = {a, b};
    f({inputs, 2, &y, 1});
  }
};

struct ConcatBackwardArgs {
  TensorRef dy;
  TensorMut da, db;

  template <class F>
  void visit(const F& f) const {
    const TensorMut outputs[] = {da, db};
    f({&dy, 1, outputs, 2});
  }
};

struct ConcatManyArgs {
  std::vector<TensorRef> inputs;
  TensorMut y;

  template <class F>
  void visit(const F& f) const {
    f({inputs.data(), inputs.size(), &y, 1});
  }
};

struct ConcatManyBackwardArgs {
  TensorRef dy;
  std::vector<TensorMut> d_inputs;

  template <class F>
  void visit(const F& f) const {
    f({&dy, 1, d_inputs.data(), d_inputs.size()});
  }
};

struct ContiguizeArgs {
  TensorRef source;  ///< Only a buffer: the descriptor's shape and strides replace its own.
  TensorMut dest;    ///< Row-major.

  template <class F>
  void visit(const F& f) const {
    f({&source, 1, &dest, 1});
  }
};

struct FillArgs {
  TensorMut output;  ///< Of any shape that holds `numel` elements.

  template <class F>
  void visit(const F& f) const {
    f({nullptr, 0, &output, 1});
  }
};

struct WriteSliceArgs {
  TensorMut dest;
  TensorRef source;

  template <class F>
  void visit(const F& f) const {
    f({&source, 1, &dest, 1});
  }
};

struct WriteSliceBackwardArgs {
  TensorRef dy;
  TensorMut d_dest;    ///< dy, with the box zeroed.
  TensorMut d_source;  ///< The box of dy.

  template <class F>
  void visit(const F& f) const {
    const TensorMut outputs[] = {d_dest, d_source};
    f({&dy, 1, outputs, 2});
  }
};

}  // namespace ranvier::layout
