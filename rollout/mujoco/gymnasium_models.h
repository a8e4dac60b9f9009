#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"

namespace troupe::mujoco {

// The path of one of Gymnasium's model files, such as "ant.xml". docs/mujoco.md says where it
// looks.
absl::StatusOr<std::string> FindGymnasiumModel(const Config& config, std::string_view name);

}  // namespace troupe::mujoco
