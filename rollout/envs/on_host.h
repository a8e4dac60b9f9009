#pragma once

#include "rollout/envs/environments.h"

namespace troupe {

// For environments that only the host can step. Where the policy is on a GPU, they are made with no
// stream and with buffers of their own, and each step waits for its actions and sends its results.
EnvironmentKind OnHost(EnvironmentKind kind);

}  // namespace troupe
