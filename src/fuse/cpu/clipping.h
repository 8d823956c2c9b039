// Spares bounded updates their pass over all weights, if nothing but updates changes those.
//
// After one pass, only the weights that an update changes can leave the bounds. A bounded update
// clips those as it goes. One without bounds is noted, and after the next bounded one it is run
// again with those bounds and a trace of zeros.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {

class Clipping {
 public:
  /// The weights may be anything from here on.
  void forget() { bounds_.clear(); }

  /// Takes an update that is about to run, and tells it whether the others are within its bounds.
  void before(const Plan& plan, const Value& update, Product& product);
  void after(const Product& product, cpu::Executor* executor);

 private:
  struct Unclipped {
    Product product;
    std::vector<std::byte> events, zeros, scratch;
    bool is_due = false;
  };

  void note(const Plan& plan, const Value& update, const Product& product);

  /// The bytes of the bounds of the last pass, or nothing.
  std::string bounds_;
  std::map<const Value*, Unclipped> unclipped_;
};

}  // namespace ranvier::fuse
