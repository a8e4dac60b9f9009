#pragma once

#include "absl/status/status.h"
#include "runtime/collective/collective.h"
#include "runtime/data/tensor.h"

namespace troupe::learner {

// Makes every rank's `tensors` those of `root`, with no second copy of the large ones on any.
absl::Status BroadcastTensors(Collective& collective, Tensors& tensors, int root);

}  // namespace troupe::learner
