// The source text of a visit on a GPU, as a call of ranvier/fuse/cuda_visit.h.
#pragma once

#include "fuse/cuda/memory_text.h"

namespace ranvier::fuse::cuda_text {

/// Of a phase of the kind kVisit or kVoidVisit.
std::string visit_text(const CudaPlan& gpu, const Memory& memory, const Phase& phase);

}  // namespace ranvier::fuse::cuda_text
