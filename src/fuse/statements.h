// What a stage does for one element, as source text. Every backend gets the same statements, and
// says only how an element of an array is named.
#pragma once

#include <set>
#include <string>

#include "fuse/ir/plan.h"
#include "toolchain/text.h"

namespace ranvier::fuse {

/// The C++ type of an element while it is computed, and in memory.
const char* type_of(DType dtype);
const char* stored_type_of(DType dtype);
/// The narrowest type that counts so many elements.
const char* index_type(int64_t size);

std::string name_of(int id);
std::string literal(DType dtype, uint64_t bits);
/// The function of a kMap, applied to those expressions.
std::string call_of(const Node& map, const toolchain::Strings& operands);
/// Of a reduction: its identity, in the type of its partial results.
std::string identity_of(const Value& value);
/// Of a reduction or a scatter: a lambda that merges its second argument into its first.
std::string combination_of(const Value& value);

class Statements {
 public:
  virtual ~Statements() = default;

 protected:
  Statements(const Plan& plan, const Stage& stage) : values_(plan.values), stage_(stage) {}

  /// Declares the stage's values, and stores those that have memory. What a reduction or a scatter
  /// does with its operands is left to the backend.
  void write();

  virtual std::string name(int id) { return name_of(id); }
  /// The type in which elements are computed. It may be int32 for a narrower integer, if `call`
  /// then keeps every result within that.
  virtual DType computed_as(DType dtype) { return dtype; }
  virtual std::string call(const Value& map, const toolchain::Strings& operands) {
    return call_of(map, operands);
  }
  /// A size or an offset, which a backend may leave out of the text.
  virtual std::string number(int64_t n) { return std::to_string(n); }

  /// The stage's own element of a value in memory.
  virtual std::string load(int id) = 0;
  virtual std::string load_at(int id, const std::string& index) = 0;
  /// The element of `source` at the places of `view`, plus `shift` unless that is empty.
  virtual std::string load_through(int source, int view, const std::string& shift) = 0;
  /// The own element's place among those of an iota.
  virtual std::string place(int id) = 0;

  /// `is_uniform` says that the statement holds for all neighbours along the innermost axis.
  virtual void declare(DType dtype, const std::string& statement, bool is_uniform) = 0;

  /// Stores must come after all loads, so that a carry can be overwritten while it is in use.
  virtual void store(int id, const std::string& what) = 0;
  /// At the places of the update `id`. With a `shift`, only if `condition` holds.
  virtual void store_through(int id, const std::string& shift, const std::string& condition,
                             const std::string& what) = 0;

  const std::vector<Value>& values_;
  const Stage& stage_;

 private:
  std::string clamped(const std::string& shift, const Places& places, int64_t size);
  std::string expression(int id);
  void define(int id);
  void update(int id);

  std::set<int> known_;
};

}  // namespace ranvier::fuse
