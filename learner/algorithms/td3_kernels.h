#pragma once

#include <cstdint>

#include "runtime/device/kernel.h"
#include "runtime/device/math.h"

// TD3's own maths. It is apart from td3.cc so that nvcc can compile it.
namespace troupe::learner {

// Blurs a target's action, so that the actor cannot lean on a narrow peak in a critic.
struct SmoothActions : Wide {
  float deviation;
  float clip;
  const float* normals;
  float* actions;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    actions[i] = Clamp(actions[i] + Clamp(deviation * normals[i], -clip, clip), -1, 1);
  }
};

}  // namespace troupe::learner
