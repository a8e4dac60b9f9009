#pragma once

#include <memory>

#include "models/network/network.h"

namespace troupe {

// The back end behind Backend::kFused. `spec` must be valid.
std::unique_ptr<Network> MakeFusedNetwork(const MlpSpec& spec);

}  // namespace troupe
