// From an XLA call to a Product.
//
// The attribute "signature" holds all that is known when the call is lowered. The arguments are
// the arrays that the product reads, in the order of Product's fields, each with a leading axis
// of 1 or of the number of groups. An accumulating product has one more, which XLA aliases with
// the result. The results are the product's, then its scratch memory.
#pragma once

#include <span>

#include "ranvier/product.h"
#include "xla/call.h"

namespace ranvier::xla {

/// A checked Product with null pointers: enough to size scratch memory and to choose kernels.
Product describe_product(std::span<const int64_t> signature);

/// The same, pointing at the call's buffers.
Product bind_product(const Call& call);

std::span<std::byte> scratch_of(const Call& call);

}  // namespace ranvier::xla
