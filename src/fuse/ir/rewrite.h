// Simplifies a program by small rules, until none applies.
//
// The driver goes through the live nodes in order and builds the program anew. It offers each node
// to every rule, with its operands already rewritten. A rule may give another node that has the
// same elements, but for the rounding of a sum.
#pragma once

#include <map>
#include <optional>

#include "fuse/ir/words.h"

namespace ranvier::fuse {

class Rewriter;

struct Rule {
  std::string_view name;
  /// The node that stands for `node`: an earlier one, or one that the rule has added.
  std::optional<int> (*apply)(Rewriter& nodes, const Node& node);
};

/// Those of rules.cc and product_rules.cc.
std::span<const Rule> all_rules();
std::span<const Rule> product_rules();

/// Also drops the nodes that nothing uses.
Program rewrite(Program program, std::span<const Rule> rules = all_rules());

/// The new nodes so far, as a rule sees them. A reference to one lasts until the next `add`.
class Rewriter {
 public:
  const Node& operator[](int id) const { return program_.nodes[id]; }

  /// Offers the node to the rules, and appends it if none applies.
  int add(Node node);

  std::optional<int> find_equal(const Node& node) const;
  /// Whether at most one node or result uses it.
  bool has_one_use(int id) const { return uses_[id] <= 1; }
  bool may_regroup_sums() const { return program_.may_regroup_sums; }
  bool varies(int id) const { return varies_[id]; }
  /// Whether a node so far changes it. To read it from here on would cost a copy.
  bool is_changed(int id) const { return is_changed_[id]; }
  bool reads_changed(const Node& node) const;

 private:
  friend Program rewrite(Program program, std::span<const Rule> rules);
  Rewriter(const Program& old, std::span<const Rule> rules);

  std::span<const Rule> rules_;
  Program program_;
  std::map<Words, int> known_;
  std::vector<int> uses_;
  std::vector<bool> is_changed_;
  std::vector<bool> varies_;
  bool has_rewritten_ = false;
};

}  // namespace ranvier::fuse
