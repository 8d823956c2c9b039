// The step of one group of trials.
//
// Given the carries' forms, each node is tried in every form, from those that its operands have. A
// carry that cannot keep its form takes another, and the search starts again.
#include "fuse/ir/trials.h"

#include <algorithm>
#include <array>
#include <utility>

#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

constexpr std::array kForms{Form::kWhole, Form::kOwn, Form::kPartial};

template <class T>
struct ByForm : std::array<T, kForms.size()> {
  T& of(Form form) { return (*this)[static_cast<size_t>(form)]; }
  const T& of(Form form) const { return (*this)[static_cast<size_t>(form)]; }
};

/// A node as a group computes it.
struct Piece {
  Node node;
  std::vector<Form> operands;
  /// Whether it is instead cut out of the node's whole form.
  bool is_cut = false;
};

class Splitter {
 public:
  Splitter(const Program& program, int64_t count, int64_t groups)
      : program_(program),
        nodes_(program.nodes),
        count_(count),
        groups_(groups),
        carries_(program.carries()) {}

  std::optional<Split> split() {
    for (const int id : carries_) {
      const Node& carry = nodes_[id];
      const bool has_trials =
          carry.leading == count_ || (carry.leading == 0 && carry.size == count_);
      forms_.push_back(has_trials ? Form::kOwn : Form::kWhole);
    }
    if (!settle_carries()) return {};
    if (std::ranges::count(forms_, Form::kOwn) == 0) return {};
    std::vector<ByForm<bool>> is_needed(nodes_.size());
    const auto need_any = [&](int id) -> std::optional<Form> {
      for (const Form form : {Form::kOwn, Form::kWhole, Form::kPartial}) {
        if (!has(id, form) || pieces_[id].of(form).value().is_cut) continue;
        is_needed[id].of(form) = true;
        return form;
      }
      return {};
    };
    for (size_t k = 0; k < program_.results.size(); ++k) {
      if (k < carries_.size()) {
        is_needed[carries_[k]].of(forms_[k]) = is_needed[program_.results[k]].of(forms_[k]) = true;
      } else if (const std::optional<Form> form = need_any(program_.results[k])) {
        forms_.push_back(*form);
      } else {
        return {};
      }
    }
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      // Regions are whole or nothing, and may hold checks.
      if (nodes_[id].op >= Op::kCheck && !need_any(id)) return {};
    }
    return assemble(is_needed);
  }

 private:
  bool has(int id, Form form) const { return pieces_[id].of(form).has_value(); }

  bool may_sum(DType dtype) const {
    return is_integer(dtype) ||
           (program_.may_regroup_sums && is_floating(dtype) && size_of(dtype) > 2);
  }

  /// A carry's form moves only from whole to own to partial, so this ends.
  bool settle_carries() {
    for (;;) {
      find_pieces();
      std::vector<size_t> unfit;
      bool has_changed = false;
      for (size_t k = 0; k < carries_.size(); ++k) {
        if (has(program_.results[k], forms_[k])) continue;
        unfit.push_back(k);
        if (forms_[k] != Form::kWhole || !has(program_.results[k], Form::kOwn)) continue;
        forms_[k] = Form::kOwn;
        has_changed = true;
      }
      if (unfit.empty()) return true;
      if (has_changed) continue;
      for (const size_t k : unfit) {
        if (std::exchange(forms_[k], Form::kPartial) == Form::kPartial) return false;
      }
    }
  }

  void find_pieces() {
    pieces_.assign(nodes_.size(), {});
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      ByForm<std::optional<Piece>>& found = pieces_[id];
      const bool divides = node.size % count_ == 0;
      found.of(Form::kWhole) = piece(node, Form::kWhole);
      if (divides || node.op == Op::kCheck) found.of(Form::kOwn) = own(node);
      if (may_sum(node.dtype)) found.of(Form::kPartial) = partial(node);
      if (node.op == Op::kCarry) {
        const Form chosen = forms_[std::ranges::find(carries_, id) - carries_.begin()];
        for (const Form form : kForms) {
          if (form != chosen) found.of(form).reset();
        }
      }
      if (divides && node.size > 0 && node.size <= INT32_MAX && has(id, Form::kWhole) &&
          !has(id, Form::kOwn)) {
        found.of(Form::kOwn) = Piece{.is_cut = true};
      }
    }
  }

  /// If the operands have those forms.
  std::optional<Piece> piece(Node node, std::vector<Form> operands) const {
    for (size_t k = 0; k < node.operands.size(); ++k) {
      if (!has(node.operands[k], operands[k])) return {};
    }
    return Piece{std::move(node), std::move(operands)};
  }
  std::optional<Piece> piece(const Node& node, Form all) const {
    return piece(node, std::vector(node.operands.size(), all));
  }

  /// Cuts places down to those of the first group. Returns the distance between two trials.
  std::optional<int64_t> narrow(Places& places) const {
    if (places.axes.empty() || places.axes[0].extent % count_ != 0) return {};
    Axis& first = places.axes[0];
    const int64_t distance = first.extent / count_ * first.stride;
    first.extent /= groups_;
    return distance;
  }

  /// Whether each trial's places lie within its own part of `size` elements.
  bool stays_in_trial(Places places, int64_t distance, int64_t size) const {
    places.axes[0].extent /= count_;
    return distance * count_ == size && places.highest() < distance;
  }

  std::optional<Piece> own(const Node& given) const {
    using enum Form;
    Node node = given;
    node.leading = 0;
    if (node.op != Op::kCheck) node.size /= groups_;
    switch (node.op) {
      case Op::kIota:
        return narrow(node.places) == 0 ? piece(node, kOwn) : std::nullopt;
      case Op::kView: {
        const std::optional<int64_t> distance = narrow(node.places);
        if (distance == 0) return piece(node, kWhole);
        const bool is_own =
            distance && stays_in_trial(given.places, *distance, nodes_[node.operands[0]].size);
        return is_own ? piece(node, {kOwn, kWhole}) : std::nullopt;
      }
      case Op::kUpdate: {
        const std::optional<int64_t> distance = narrow(node.places);
        const bool is_own = distance && stays_in_trial(given.places, *distance, given.size);
        return is_own ? piece(node, {kOwn, kOwn, kWhole}) : std::nullopt;
      }
      case Op::kTake:
        return piece(node, {kWhole, kOwn});
      case Op::kReduce:
        return given.size / node.inner % count_ == 0 ? piece(node, kOwn) : std::nullopt;
      case Op::kProduct:
        return node.product.groups % count_ == 0 ? own_groups(node) : own_vectors(node, kOwn);
      case Op::kCheck: {
        const int64_t judged = nodes_[node.operands[1]].size;
        const bool keeps_positions =
            judged % count_ == 0 && judged / groups_ % node.requirement.trial_size == 0;
        return keeps_positions ? piece(node, kOwn) : std::nullopt;
      }
      default:
        return node.op <= Op::kFill || node.op == Op::kMap ? piece(node, kOwn) : std::nullopt;
    }
  }

  std::optional<Piece> own_groups(Node node) const {
    node.product.groups /= groups_;
    std::vector<Form> forms(node.bases(), Form::kOwn);
    for (const ArrayRef* array : arrays_of(node.product)) {
      forms.push_back(array->group_stride == 0 ? Form::kWhole : Form::kOwn);
    }
    return piece(node, forms);
  }

  /// A batch's vectors are its trials. A push or pull of them is `kOwn`, and the sum over them that
  /// a per-synapse product takes is `kPartial`.
  std::optional<Piece> own_vectors(Node node, Form form) const {
    Product& product = node.product;
    if (product.groups != 1 || product.batch % count_ != 0 ||
        product.batch_axis != BatchAxis::kFirst ||
        (product.primitive == Primitive::kPerSynapse) != (form == Form::kPartial) ||
        product.by_row.reading == Reading::kBatchBits ||
        product.by_col.reading == Reading::kBatchBits || product.bounds.present()) {
      return {};
    }
    product.batch /= groups_;
    std::vector<Form> forms(node.bases(), form);
    for (const ArrayRef* array : arrays_of(product)) {
      const bool has_vectors = array == &product.by_row.array || array == &product.by_col.array ||
                               array == &product.wanted;
      forms.push_back(has_vectors ? Form::kOwn : Form::kWhole);
    }
    return piece(node, forms);
  }

  /// What is linear in partial values is partial.
  std::optional<Piece> partial(const Node& node) const {
    using enum Form;
    const std::string_view function = node.function_name();
    switch (node.op) {
      case Op::kCarry:
        return piece(node, kPartial);
      case Op::kFill:
        return node.bits == 0 ? piece(node, kPartial) : std::nullopt;
      case Op::kView:
        return piece(node, {kPartial, kWhole});
      case Op::kProduct:
        return own_vectors(node, kPartial);
      case Op::kReduce: {
        if (function != "add") return {};
        if (auto found = piece(node, kPartial)) return found;
        Node over_own = node;
        over_own.length /= groups_;
        return node.size == node.inner && node.length % count_ == 0 ? piece(over_own, kOwn)
                                                                    : std::nullopt;
      }
      case Op::kMap:
        if (toolchain::is_one_of(function, "add sub neg copy")) return piece(node, kPartial);
        if (function == "select") return piece(node, {kWhole, kPartial, kPartial});
        if (function == "mul" && has(node.operands[0], kWhole))
          return piece(node, {kWhole, kPartial});
        if (function == "mul" || (function == "div" && is_floating(node.dtype)))
          return piece(node, {kPartial, kWhole});
        return {};
      default:
        return {};
    }
  }

  Split assemble(std::vector<ByForm<bool>>& is_needed) const {
    bool has_cut = false;
    for (auto id = std::ssize(nodes_) - 1; id >= 0; --id) {
      for (const Form form : {Form::kPartial, Form::kOwn, Form::kWhole}) {
        if (!is_needed[id].of(form)) continue;
        const Piece& found = pieces_[id].of(form).value();
        if (found.is_cut) has_cut = is_needed[id].of(Form::kWhole) = true;
        for (size_t k = 0; k < found.node.operands.size(); ++k) {
          is_needed[found.node.operands[k]].of(found.operands[k]) = true;
        }
      }
    }
    Split split{{.may_regroup_sums = program_.may_regroup_sums}, {groups_, {}, forms_}};
    std::vector<Node>& made = split.program.nodes;
    const auto append = [&](Node node) {
      made.push_back(std::move(node));
      return static_cast<int>(made.size()) - 1;
    };
    std::vector<ByForm<int>> renamed(nodes_.size());
    const auto for_each_needed = [&](const auto& visit) {
      for (int id = 0; id < std::ssize(nodes_); ++id) {
        for (const Form form : kForms) {
          if (is_needed[id].of(form)) visit(id, form, pieces_[id].of(form).value());
        }
      }
    };
    for_each_needed([&](int id, Form form, const Piece& found) {
      if (found.is_cut || !found.node.is_argument()) return;
      renamed[id].of(form) = append(found.node);
      split.trials.arguments.push_back({id, form});
    });
    const int group = has_cut ? append({Op::kConstant, DType::kInt32, 1}) : -1;
    if (has_cut) split.trials.arguments.push_back({Trials::kGroupNumber, Form::kOwn});
    // A cut waits for its first user, since nothing may come between a region and its results.
    const auto node_for = [&](int id, Form form) {
      if (!pieces_[id].of(form).value().is_cut) return renamed[id].of(form);
      const int64_t size = nodes_[id].size / groups_;
      const int length = append({.op = Op::kFill,
                                 .dtype = DType::kInt32,
                                 .size = 1,
                                 .bits = static_cast<uint64_t>(size)});
      const int start =
          append({Op::kMap, DType::kInt32, 1, {group, length}, function_named("mul")});
      return append({Op::kView,
                     nodes_[id].dtype,
                     size,
                     {renamed[id].of(Form::kWhole), start},
                     0,
                     {0, {{size, 1}}}});
    };
    for_each_needed([&](int id, Form form, const Piece& found) {
      if (found.is_cut || found.node.is_argument()) return;
      Node node = found.node;
      for (size_t k = 0; k < node.operands.size(); ++k) {
        node.operands[k] = node_for(node.operands[k], found.operands[k]);
      }
      renamed[id].of(form) = append(std::move(node));
    });
    for (size_t k = 0; k < forms_.size(); ++k) {
      split.program.results.push_back(node_for(program_.results[k], forms_[k]));
    }
    return split;
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  int64_t count_;
  int64_t groups_;
  std::vector<int> carries_;
  /// Of the results; at first, of the carries alone.
  std::vector<Form> forms_;
  std::vector<ByForm<std::optional<Piece>>> pieces_;
};

}  // namespace

std::optional<Split> split_trials(const Program& program, int64_t count, int64_t groups) {
  return Splitter(program, count, groups).split();
}

}  // namespace ranvier::fuse
