// The memory and the statements of a step on a GPU, as source text.
//
// Array k is `dk` in device memory and `ck` on the chip; value k is `vk`.
#pragma once

#include <set>

#include "fuse/cpu/emit.h"
#include "fuse/cuda/plan.h"
#include "toolchain/text.h"

namespace ranvier::fuse::cuda_text {

using toolchain::cat;

inline std::string text(int64_t number) { return std::to_string(number); }
inline std::string name_of(int id) { return cat({"v", text(id)}); }

inline std::string listed(std::initializer_list<int64_t> numbers) {
  toolchain::Strings parts;
  for (const int64_t number : numbers) parts.push_back(text(number));
  return toolchain::join(parts, ", ");
}

inline const char* index_type(int64_t size) { return size <= INT32_MAX ? "int32_t" : "int64_t"; }

/// Names the memory of values, as it is before the steps or during them.
class Memory {
 public:
  Memory(const CudaPlan& gpu, bool is_on_chip) : gpu_(gpu), is_on_chip_(is_on_chip) {}

  Home home(int array) const { return is_on_chip_ ? gpu_.arrays[array].home : Home::kDevice; }

  /// The elements of one half.
  int64_t extent(int array) const {
    const int64_t size = gpu_.arrays[array].size;
    if (home(array) == Home::kOwnThread) return gpu_.trips(size);
    return home(array) == Home::kOwnBlock ? gpu_.trips(size) * gpu_.threads : size;
  }

  std::string pointer(Place place) const {
    const CudaArray& array = gpu_.arrays[place.array];
    const Home where = home(place.array);
    const bool is_private = where == Home::kOwnThread || where == Home::kEveryThread;
    const int64_t size = extent(place.array);
    const std::string base = cat({where == Home::kDevice ? "d" : "c", text(place.array)});
    std::string rest;
    if (array.is_sliced) rest = " + step.index * " + text(size);
    if (array.is_doubled && !is_private) {
      rest = cat({" + step.half(", text(place.half), ") * ", text(size)});
    }
    const int64_t offset = place.offset + (is_private ? place.half * size : 0);
    if (offset != 0) rest += " + " + text(offset);
    return rest.empty() ? base : cat({"(", base, rest, ")"});
  }
  std::string pointer(int id) const { return pointer(place_of(gpu_, id)); }

  /// An array that only owners hold is never asked for another element than `i`.
  std::string element(Place place, std::string index) const {
    const Home where = home(place.array);
    if (where == Home::kOwnThread) index = "trip";
    if (where == Home::kOwnBlock) index = "trip * G::kThreads + gpu::position().thread";
    return cat({pointer(place), "[", where == Home::kEveryThread ? "0" : index, "]"});
  }

  std::string load(int id, const std::string& index) const {
    const Place place = place_of(gpu_, id);
    const int weight = gpu_.arrays[place.array].weight;
    if (weight < 0) return element(place, index);
    return cat({"weigh(", element(place, index), ", ", load(weight, "0"), ")"});
  }

 private:
  const CudaPlan& gpu_;
  bool is_on_chip_;
};

/// The statements of a stage that is no product, for its element `i`.
class Statements {
 public:
  std::string loads;
  std::string stores;

  Statements(const CudaPlan& gpu, const Memory& memory, const Phase& phase)
      : gpu_(gpu), values_(gpu.plan.values), memory_(memory), phase_(phase) {
    const Stage& stage = gpu.stage_of(phase);
    for (const int id : stage.values) {
      const Value& value = values_[id];
      for (size_t k = 0; k < value.operands.size(); ++k) {
        if (value.reads_locally(k)) define(value.operands[k]);
      }
      if (value.is_pointwise()) define(id);
      if (value.op == Op::kUpdate) update(id);
      if (value.is_pointwise() && value.slot >= 0) store(id, "i", "", name_of(id));
    }
    // Most sums are zero already, and a store to device memory costs as much as a load.
    for (const int id : stage.clears) {
      const std::string is_set = "is_set" + text(id);
      loads +=
          cat({"const bool ", is_set, " = ", memory.element(place_of(gpu, id), "i"), " != 0;\n"});
      store(id, "i", is_set, "0");
    }
  }

 private:
  static std::string place_in(const Places& places, int64_t size) {
    std::string sum = text(places.offset);
    int64_t inner = places.size();
    for (const Axis& axis : places.axes) {
      const std::string wrap = inner == places.size() ? "" : " % " + text(axis.extent);
      inner /= axis.extent;
      if (axis.stride == 0) continue;
      sum += cat({" + ", index_type(size), "(i / ", text(inner), wrap, ") * ", text(axis.stride)});
    }
    return sum;
  }

  /// The nearest shift with which the places stay inside `size` elements.
  std::string clamped(int shift, const Places& places, int64_t size) const {
    return cat({"op::clamp<", index_type(size), ">(", memory_.load(shift, "0"), ", ",
                listed({-places.lowest(), size - 1 - places.highest()}), ")"});
  }

  std::string expression(int id) const {
    const Value& value = values_[id];
    const std::vector<int>& operands = value.operands;
    if (!value.is_inlined && value.stage != phase_.stage) return memory_.load(id, "i");
    if (value.op == Op::kIota) return place_in(value.places, 0);
    const int64_t size = values_[operands[0]].size;
    if (value.op == Op::kView) {
      std::string index = place_in(value.places, size);
      if (operands.size() > 1) index += " + " + clamped(operands[1], value.places, size);
      return memory_.load(operands[0], index);
    }
    if (value.op == Op::kTake) {
      return memory_.load(operands[0], cat({"op::clamp(", name_of(operands[1]), ", 0, ",
                                            text(std::min<int64_t>(size - 1, INT32_MAX)), ")"}));
    }
    std::string call = cat({"op::", value.function_name()});
    if (call.ends_with("cast")) call += cat({"<", type_of(value.dtype), ">"});
    for (size_t k = 0; k < operands.size(); ++k) call += (k ? ", " : "(") + name_of(operands[k]);
    return call + ")";
  }

  void define(int id) {
    if (!known_.insert(id).second) return;
    loads +=
        cat({"const ", type_of(values_[id].dtype), " ", name_of(id), " = ", expression(id), ";\n"});
  }

  void update(int id) {
    const Value& value = values_[id];
    std::string index = place_in(value.places, value.size);
    std::string fits;
    if (value.operands.size() > 2) {
      const std::string shift = "shift" + text(id);
      fits = "fits" + text(id);
      loads += cat({"const int32_t ", shift, " = ", memory_.load(value.operands[2], "0"),
                    ";\nconst bool ", fits, " = ", shift,
                    " == ", clamped(value.operands[2], value.places, value.size), ";\n"});
      index += " + " + shift;
    }
    store(id, index, fits, name_of(value.operands[1]));
  }

  void store(int id, const std::string& index, const std::string& condition,
             const std::string& what) {
    const Place place = place_of(gpu_, id);
    if (phase_.is_everywhere && memory_.home(place.array) != Home::kEveryThread) {
      stores += "if (G::thread() == 0) ";
    }
    if (!condition.empty()) stores += cat({"if (", condition, ") "});
    stores += cat({memory_.element(place, index), " = ", what, ";\n"});
  }

  const CudaPlan& gpu_;
  const std::vector<Value>& values_;
  const Memory& memory_;
  const Phase& phase_;
  std::set<int> known_;
};

}  // namespace ranvier::fuse::cuda_text
