#pragma once

#include <string>

#include "runtime/store/checkpoint.h"
#include "tools/export/frozen_policy.h"

namespace troupe::deploy {

// What whoever deploys the policy must know, as JSON. docs/evaluation.md lists the fields.
std::string Describe(const FrozenPolicy& policy, const Config& config, const Manifest& manifest);

}  // namespace troupe::deploy
