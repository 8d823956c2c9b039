// How the source text of a step on a GPU names its memory.
//
// Array k is `dk` in device memory and `ck` on the chip.
#pragma once

#include "fuse/cuda/plan.h"
#include "fuse/statements.h"
#include "toolchain/text.h"

namespace ranvier::fuse::cuda_text {

using toolchain::cat;

inline std::string text(int64_t number) { return std::to_string(number); }

inline std::string listed(std::initializer_list<int64_t> numbers) {
  toolchain::Strings parts;
  for (const int64_t number : numbers) parts.push_back(text(number));
  return toolchain::join(parts, ", ");
}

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

  /// The elements from one step's slice to the next.
  std::string step_stride(int k) const {
    const CudaArray& array = gpu_.arrays[k];
    if (array.is_common_output()) return cat({"(group == 0 ? ", text(array.size), " : 0)"});
    return text(array.size * (array.form == Form::kOwn ? gpu_.groups() : 1));
  }

  std::string pointer(Place place) const {
    const CudaArray& array = gpu_.arrays[place.array];
    const Home where = home(place.array);
    const int64_t size = extent(place.array);
    const std::string base = cat({where == Home::kDevice ? "d" : "c", text(place.array)});
    std::string rest;
    if (array.is_sliced) rest = " + step.index * " + step_stride(place.array);
    if (array.is_doubled && !is_private(where)) {
      rest = cat({" + step.half(", text(place.half), ") * ", text(size)});
    }
    const int64_t offset = place.offset + (is_private(where) ? place.half * size : 0);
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
class Element final : Statements {
 public:
  std::string loads;
  std::string stores;

  Element(const CudaPlan& gpu, const Memory& memory, const Phase& phase)
      : Statements(gpu.plan, gpu.stage_of(phase)), gpu_(gpu), memory_(memory), phase_(phase) {
    write();
    // Most sums are zero already, and a store to device memory costs as much as a load.
    for (const int id : stage_.clears) {
      const std::string is_set = "is_set" + text(id);
      loads +=
          cat({"const bool ", is_set, " = ", memory.element(place_of(gpu, id), "i"), " != 0;\n"});
      store_at(id, "i", is_set, "0");
    }
  }

 private:
  /// Of the places of `id`, in an array of `size` elements.
  std::string index(int id, int64_t size, const std::string& shift) const {
    const Places& places = values_[id].places;
    std::string sum = text(places.offset);
    int64_t inner = places.size();
    for (const Axis& axis : places.axes) {
      const std::string wrap = inner == places.size() ? "" : " % " + text(axis.extent);
      inner /= axis.extent;
      if (axis.stride == 0) continue;
      sum += cat({" + ", index_type(size), "(i / ", text(inner), wrap, ") * ", text(axis.stride)});
    }
    return shift.empty() ? sum : cat({sum, " + ", shift});
  }

  std::string load(int id) override { return memory_.load(id, "i"); }
  std::string load_at(int id, const std::string& at) override { return memory_.load(id, at); }
  std::string load_through(int source, int view, const std::string& shift) override {
    return memory_.load(source, index(view, values_[source].size, shift));
  }
  std::string place(int id) override { return index(id, 0, ""); }

  void declare(DType /*dtype*/, const std::string& statement, bool /*is_uniform*/) override {
    loads += statement;
  }

  void store(int id, const std::string& what) override { store_at(id, "i", "", what); }
  void store_through(int id, const std::string& shift, const std::string& condition,
                     const std::string& what) override {
    store_at(id, index(id, values_[id].size, shift), condition, what);
  }

  void store_at(int id, const std::string& at, const std::string& condition,
                const std::string& what) {
    const Place target = place_of(gpu_, id);
    if (phase_.is_everywhere && memory_.home(target.array) != Home::kEveryThread) {
      stores += "if (G::thread() == 0) ";
    }
    if (!condition.empty()) stores += cat({"if (", condition, ") "});
    stores += cat({memory_.element(target, at), " = ", what, ";\n"});
  }

  const CudaPlan& gpu_;
  const Memory& memory_;
  const Phase& phase_;
};

}  // namespace ranvier::fuse::cuda_text
