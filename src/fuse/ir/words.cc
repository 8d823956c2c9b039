#include "fuse/ir/words.h"

#include "ranvier/error.h"
#include "toolchain/hash.h"

namespace ranvier::fuse {
namespace {

/// Raise it when a word changes its meaning, unless only the list of functions has changed.
constexpr std::string_view kRevision = "4";

int64_t format() {
  static const int64_t number = [] {
    toolchain::Hasher hasher;
    hasher.add(kRevision);
    for (const Function& function : functions()) hasher.add(function.name);
    return std::stoll(hasher.hex().substr(0, 15), nullptr, 16);
  }();
  return number;
}

/// Visits every number of a program, to read it or to write it. `Archive` has `number(x)`, and
/// `length(list)`, which comes before a list's items.
template <class Archive>
struct Fields {
  Archive archive;

  template <class... T>
  void all(T&... fields) {
    (one(fields), ...);
  }

  template <class T>
  void one(T& x) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_scalar_v<Plain>) {
      archive.number(x);
    } else if constexpr (std::ranges::range<Plain>) {
      archive.length(x);
      for (auto& item : x) one(item);
    } else if constexpr (kIsSame<Plain, Axis>) {
      all(x.extent, x.stride);
    } else if constexpr (kIsSame<Plain, Call::Array>) {
      all(x.position, x.dtype, x.shape);
    } else if constexpr (kIsSame<Plain, Call>) {
      all(x.routine, x.settings, x.inputs, x.outputs, x.changed);
    } else if constexpr (kIsSame<Plain, Visit::Use>) {
      all(x.operand, x.side);
    } else if constexpr (kIsSame<Plain, Visit>) {
      all(x.rows, x.cols, x.entries, x.groups, x.lanes, x.slots, x.is_by_col, x.is_transposed);
      all(x.events, x.indptr, x.indices, x.permutation, x.delays, x.step, x.reads, x.writes);
    } else if constexpr (kIsSame<Plain, Program>) {
      all(x.nodes, x.results, x.may_regroup_sums);
    } else if constexpr (kIsSame<Plain, Product>) {
      auto& m = x.matrix;
      all(x.primitive, m.format, m.rows, m.cols, m.entries, m.weight_kind, m.places, m.slots);
      all(m.whole_cols, m.whole_fan_out, m.shortest_delay, m.longest_delay, x.by_row.reading);
      all(x.by_col.reading, x.result_dtype, x.batch, x.batch_axis, x.groups, x.accumulate);
      for (auto* array : fields_of(x)) all(array->dtype, array->group_stride);
    } else {
      all(x.op, x.dtype, x.size, x.operands, x.leading);
      if (x.is_argument()) return;
      all(x.function, x.places.offset, x.places.axes, x.length, x.inner, x.bits, x.position);
      if (x.op == Op::kProduct) all(x.product, x.fails_as_nan);
      if (x.op == Op::kCheck) all(x.requirement.name, x.requirement.rule, x.requirement.trial_size);
      if (x.op == Op::kCall) all(x.call);
      if (x.op == Op::kVisit) all(x.visit, x.fails_as_nan);
      if (x.has_regions()) all(x.reverse, x.regions);
    }
  }
};

struct Writer {
  template <class T>
  void number(T x) {
    words.push_back(static_cast<int64_t>(x));
  }
  void length(const auto& list) { number(list.size()); }

  Words words;
};

struct Reader {
  template <class T>
  void number(T& x) {
    require(1);
    x = static_cast<T>(rest[0]);
    rest = rest.subspan(1);
  }
  void length(auto& list) {
    size_t count = 0;
    number(count);
    require(count);
    list.resize(count);
  }
  void require(size_t count) const {
    if (count > rest.size()) throw InvalidArgument("fused_scan: the program is cut short.");
  }

  std::span<const int64_t> rest;
};

}  // namespace

Words words_of(const Node& node) {
  Fields<Writer> writer;
  writer.one(node);
  return std::move(writer.archive.words);
}

Words words_of(const Program& program) {
  Fields<Writer> writer{{{format()}}};
  writer.one(program);
  return std::move(writer.archive.words);
}

Program read_program(std::span<const int64_t> words) {
  if (words.empty() || words[0] != format()) {
    throw InvalidArgument(
        "fused_scan: this program was exported by another release of Ranvier, whose loops this one "
        "cannot read. Export the function again.");
  }
  Program program;
  Fields<Reader>{{words.subspan(1)}}.one(program);
  return program;
}

}  // namespace ranvier::fuse
