// All that the generated source of a fused loop on a GPU includes. That source holds the step's
// arrays and statements; the loops that run them are in these headers.
#pragma once

#include "ranvier/fuse/cuda_bounds.h"
#include "ranvier/fuse/cuda_events.h"
#include "ranvier/fuse/cuda_folds.h"
#include "ranvier/fuse/cuda_groups.h"
#include "ranvier/fuse/cuda_scatter.h"
#include "ranvier/fuse/cuda_visit.h"
#include "ranvier/fuse/elementwise.h"
