#include "fuse/cpu/clipping.h"

#include <algorithm>
#include <utility>

namespace ranvier::fuse {
namespace {

/// Whether a copy of its events is enough to find its synapses again, without reading all.
bool can_repeat(const Plan& plan, const Value& update) {
  const Product& product = update.product;
  const auto stays = [&](Field field) {
    return !field_of(product, field).present() || !plan.values[update.operand_for(field)].varies;
  };
  return product.groups * product.batch == 1 && is_binary(product.by_row.reading) &&
         product.by_col.reading == Reading::kValues && is_floating(product.by_col.array.dtype) &&
         product.result_dtype == product.sum_dtype() &&
         (product.matrix.format == Format::kCompressed ||
          product.matrix.format == Format::kFixed) &&
         std::ranges::all_of(std::array{Field::kIndices, Field::kIndptr, Field::kPermutation},
                             stays);
}

}  // namespace

void Clipping::before(const Plan& plan, const Value& update, Product& product) {
  if (!product.bounds.present()) {
    return !bounds_.empty() && can_repeat(plan, update) ? note(plan, update, product) : forget();
  }
  const std::string_view bounds(static_cast<const char*>(product.bounds.data),
                                plan.values[update.operand_for(Field::kBounds)].bytes());
  product.is_clipped = bounds == bounds_;
  bounds_ = bounds;
}

void Clipping::note(const Plan& plan, const Value& update, const Product& product) {
  Unclipped& own = unclipped_[&update];
  const auto* events = static_cast<const std::byte*>(product.by_row.array.data);
  own.events.assign(events, events + plan.values[update.operand_for(Field::kByRow)].bytes());
  if (own.zeros.empty()) {
    const Value& trace = plan.values[update.operand_for(Field::kByCol)];
    own.zeros.resize(trace.bytes());
    // A negative zero leaves every number as it is.
    visit_floating(trace.dtype, [&]<class T>(TypeTag<T>) {
      std::fill_n(reinterpret_cast<T*>(own.zeros.data()), trace.size, convert<T>(-0.0F));
    });
  }
  own.product = product;
  own.product.by_row.array.data = own.events.data();
  own.product.by_col.array.data = own.zeros.data();
  own.product.is_clipped = own.is_due = true;
}

void Clipping::after(const Product& product, cpu::Executor* executor) {
  if (!product.bounds.present()) return;
  for (auto& [update, own] : unclipped_) {
    if (!std::exchange(own.is_due, false) || !product.is_clipped) continue;
    own.product.bounds = product.bounds;
    own.scratch.resize(cpu::scratch_bytes(own.product));
    cpu::run(own.product, own.scratch, executor);
  }
}

}  // namespace ranvier::fuse
