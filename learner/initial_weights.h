#pragma once

#include "absl/status/status.h"
#include "runtime/data/tensor.h"
#include "runtime/store/store.h"

namespace troupe::learner {

// Lays the run's initial weights, which the launch took from another run, over `fresh`: a new job's
// first snapshot, flattened. The job fails rather than start without them.
absl::Status TakeInitialWeights(const Store& store, Tensors& fresh);

}  // namespace troupe::learner
