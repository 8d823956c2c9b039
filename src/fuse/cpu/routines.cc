#include "fuse/cpu/routines.h"

#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "fuse/cpu/tuning.h"
#include "fuse/ir/program.h"
#include "ranvier/error.h"
#include "ranvier/fuse/elementwise.h"

namespace ranvier::fuse {
namespace {

/// The builder makes no other calls, but a serialised program may come from anywhere.
void require(bool holds) {
  if (!holds)
    throw InvalidArgument("fused_scan: a routine's call is malformed. Please report this.");
}

bool is_like(const Invocation::Array& a, const Invocation::Array& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape);
}

/// Calls `body(row)` for each row of `length` elements.
template <class Body>
void for_each_row(const Invocation& call, int64_t rows, int64_t length, const Body& body) {
  const int64_t parts = std::min(rows, ceil_div(rows * length, kRoutineElements));
  cpu::parallel_for(call.executor, parts, [&](int64_t part) {
    for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; ++row) body(row);
  });
}

/// Stable, by one byte of the keys after another.
template <class Item>
void radix_sort(std::vector<Item>& items) {
  thread_local std::vector<Item> moved;
  moved.resize(items.size());
  for (size_t shift = 0; shift < 8 * sizeof(Item::first); shift += 8) {
    const auto digit = [&](const Item& item) { return item.first >> shift & 0xffU; };
    std::array<uint32_t, 256> places{};
    for (const Item& item : items) ++places[digit(item)];
    if (places[digit(items[0])] == items.size()) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    Item* target = moved.data();
    for (const Item& item : items) target[places[digit(item)]++] = item;
    items.swap(moved);
  }
}

template <class Key>
void sort_row(const Key* keys, int64_t length, int32_t* order, int64_t count) {
  thread_local std::vector<std::pair<Key, int32_t>> kept;
  auto& items = kept;
  items.resize(length);
  for (int32_t k = 0; k < length; ++k) items[k] = {keys[k], k};
  if (count * kFewWinners < length) {
    std::partial_sort(items.begin(), items.begin() + count, items.end());
  } else if (length < kRadixSorted) {
    std::sort(items.begin(), items.end());
  } else {
    radix_sort(items);
  }
  for (int64_t k = 0; k < count; ++k) order[k] = items[k].second;
}

/// From unsigned keys (rows, length) to the positions (rows, count) of the lowest, in their order.
void sort(const Invocation& call) {
  const Invocation::Array& keys = call.inputs.at(0);
  const Invocation::Array& order = call.outputs.at(0);
  require(keys.shape.size() == 2 && order.shape.size() == 2 && order.dtype == DType::kInt32 &&
          keys.shape[0] == order.shape[0] && order.shape[1] <= keys.shape[1] &&
          keys.shape[1] <= INT32_MAX && size_of(keys.dtype) >= 4);
  const int64_t length = keys.shape[1];
  const int64_t count = order.shape[1];
  for_each_row(call, keys.shape[0], length, [&](int64_t row) {
    int32_t* own = static_cast<int32_t*>(order.data) + row * count;
    if (size_of(keys.dtype) == 4) {
      sort_row(static_cast<const uint32_t*>(keys.data) + row * length, length, own, count);
    } else {
      sort_row(static_cast<const uint64_t*>(keys.data) + row * length, length, own, count);
    }
  });
}

/// Floats are combined in float64, as in a reduction.
template <class T, class Combine>
void cumulate_by(const Invocation& call, const Combine& combine) {
  using Sum = std::conditional_t<op::kIsFloat<T>, double, T>;
  const int64_t length = call.inputs[0].shape[1];
  const int64_t inner = call.inputs[0].shape[2];
  const bool reverse = call.settings[1] != 0;
  const int64_t stride = reverse ? -inner : inner;
  for_each_row(call, call.inputs[0].shape[0], length * inner, [&](int64_t row) {
    const int64_t start = (row * length + (reverse ? length - 1 : 0)) * inner;
    const T* x = static_cast<const T*>(call.inputs[0].data) + start;
    T* y = static_cast<T*>(call.outputs[0].data) + start;
    if (inner == 1) {
      Sum sum = y[0] = x[0];
      for (int64_t k = 1; k < length; ++k) {
        y[k * stride] = static_cast<T>(sum = combine(sum, Sum{x[k * stride]}));
      }
      return;
    }
    std::array<Sum, 64> sums;
    for (int64_t first = 0; first < inner; first += std::ssize(sums)) {
      const int64_t count = std::min(std::ssize(sums), inner - first);
      for (int64_t j = 0; j < count; ++j) sums[j] = y[first + j] = x[first + j];
      for (int64_t k = 1, at = first + stride; k < length; ++k, at += stride) {
        for (int64_t j = 0; j < count; ++j) {
          y[at + j] = static_cast<T>(sums[j] = combine(sums[j], Sum{x[at + j]}));
        }
      }
    }
  });
}

/// Along the middle of three axes. The settings are the function, and whether to go backwards.
void cumulate(const Invocation& call) {
  require(is_like(call.inputs.at(0), call.outputs.at(0)) && call.inputs[0].shape.size() == 3 &&
          call.settings.size() == 2 && std::cmp_less(call.settings[0], functions().size()) &&
          call.settings[0] >= 0);
  const std::string_view name = functions()[call.settings[0]].name;
  visit_dtype(call.inputs[0].dtype, [&]<class T>(TypeTag<T>) {
    if constexpr (!kIsHalf<T>) {
      if (name == "add") return cumulate_by<T>(call, [](auto a, auto b) { return op::add(a, b); });
      if (name == "mul") return cumulate_by<T>(call, [](auto a, auto b) { return op::mul(a, b); });
      if (name == "max") return cumulate_by<T>(call, [](auto a, auto b) { return op::max(a, b); });
      if (name == "min") return cumulate_by<T>(call, [](auto a, auto b) { return op::min(a, b); });
    }
    require(false);
  });
}

/// Gaussian elimination with partial pivoting. Each lane of a vector has one right-hand side.
template <class T>
class Tridiagonal {
 public:
  explicit Tridiagonal(const Invocation& call)
      : call_(call),
        size_(call.inputs[3].shape[1]),
        columns_(call.inputs[3].shape[2]),
        sides_(call.inputs[3].shape[0] * columns_) {}

  void solve() const {
    for_each_row(call_, ceil_div(sides_, kLanes), size_ * kLanes,
                 [&](int64_t group) { solve_from(group * kLanes); });
  }

 private:
  static constexpr int64_t kLanes = 16 / sizeof(T);
  using Lanes [[gnu::vector_size(16)]] = T;

  /// Three coefficients from the diagonal on, and the right-hand side.
  struct Equation {
    Lanes first, second, third, right;
  };

  template <class Mask>
  static Equation either(Mask which, const Equation& a, const Equation& b) {
    return {which ? a.first : b.first, which ? a.second : b.second, which ? a.third : b.third,
            which ? a.right : b.right};
  }

  void solve_from(int64_t first) const {
    // Spare lanes repeat the last side.
    std::array<int64_t, kLanes> rows, sides;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t side = std::min(first + lane, sides_ - 1);
      rows[lane] = side / columns_ * size_;
      sides[lane] = rows[lane] * columns_ + side % columns_;
    }
    const auto load = [&](size_t input, int64_t i) {
      const auto* data = static_cast<const T*>(call_.inputs[input].data);
      Lanes values{};
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        values[lane] = data[input == 3 ? sides[lane] + i * columns_ : rows[lane] + i];
      }
      return values;
    };
    const auto upper = [&](int64_t i) { return i + 1 < size_ ? load(2, i) : Lanes{}; };
    const auto size_of = [](Lanes x) { return x < 0 ? -x : x; };

    thread_local std::vector<Equation> kept;
    kept.resize(size_);
    Equation* pivots = kept.data();
    Equation rest{load(1, 0), upper(0), {}, load(3, 0)};
    auto is_singular = Lanes{} != 0;
    for (int64_t i = 1; i < size_; ++i) {
      const Equation next{load(0, i), load(1, i), upper(i), load(3, i)};
      const auto swaps = size_of(rest.first) < size_of(next.first);
      const Equation pivot = pivots[i - 1] = either(swaps, next, rest);
      const Equation other = either(swaps, rest, next);
      const Lanes factor = other.first / pivot.first;
      rest = {other.second - factor * pivot.second, other.third - factor * pivot.third, Lanes{},
              other.right - factor * pivot.right};
      is_singular |= pivot.first == 0;
    }
    pivots[size_ - 1] = rest;
    is_singular |= rest.first == 0;

    auto* solution = static_cast<T*>(call_.outputs[0].data);
    Lanes near = is_singular ? Lanes{} + T{math::detail::not_a_number()} : Lanes{};
    Lanes far{};
    for (int64_t i = size_ - 1; i >= 0; --i) {
      const Equation& row = pivots[i];
      far = std::exchange(near, (row.right - row.third * far - row.second * near) / row.first);
      for (int64_t lane = 0; lane < kLanes; ++lane)
        solution[sides[lane] + i * columns_] = near[lane];
    }
  }

  const Invocation& call_;
  int64_t size_, columns_, sides_;
};

/// From three diagonals (systems, size) and (systems, size, columns). A singular system gives NaN.
void solve_tridiagonal(const Invocation& call) {
  const Invocation::Array& right = call.inputs.at(3);
  require(is_like(right, call.outputs.at(0)) && right.shape.size() == 3 &&
          size_of(right.dtype) >= 4);
  for (size_t k = 0; k < 3; ++k) {
    require(is_like(call.inputs[k], {nullptr, right.shape.first(2), right.dtype}));
  }
  if (size_of(right.dtype) == 4) return Tridiagonal<float>(call).solve();
  Tridiagonal<double>(call).solve();
}

struct Table {
  std::mutex mutex;
  std::map<std::string, Routine> routines{
      {"sort", sort}, {"cumulate", cumulate}, {"tridiagonal solve", solve_tridiagonal}};
};

/// Never destroyed, since loops may still be running when the process exits.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

}  // namespace

void add_routine(const std::string& name, const Routine& routine) {
  const std::scoped_lock lock(table().mutex);
  table().routines.try_emplace(name, routine);
}

const Routine& routine_named(const std::string& name) {
  const std::scoped_lock lock(table().mutex);
  const auto found = table().routines.find(name);
  if (found != table().routines.end()) return found->second;
  throw InvalidArgument(
      detail::concat("fused_scan: this loop calls ", name.substr(0, name.find('#')),
                     ", which another process loaded. Trace the loop again here."));
}

}  // namespace ranvier::fuse
