#pragma once

#include <mujoco/mujoco.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace troupe::mujoco {

#define TROUPE_MUJOCO_FUNCTIONS(X) \
  X(mj_deleteData)                 \
  X(mj_deleteModel)                \
  X(mj_forward)                    \
  X(mj_getState)                   \
  X(mj_id2name)                    \
  X(mj_loadXML)                    \
  X(mj_makeData)                   \
  X(mj_resetData)                  \
  X(mj_resetDataKeyframe)          \
  X(mj_rnePostConstraint)          \
  X(mj_setState)                   \
  X(mj_stateSize)                  \
  X(mj_step)                       \
  X(mju_setLogHandler)

// The library's functions. It is opened on first use, so that other jobs do not pay to load it.
struct Api {
#define TROUPE_DECLARE(name) decltype(&::name) name;
  TROUPE_MUJOCO_FUNCTIONS(TROUPE_DECLARE)
#undef TROUPE_DECLARE
};

absl::StatusOr<const Api*> OpenApi();

// Returns false if MuJoCo met an error, which by itself it answers by ending the process. The error
// jumps out of `calls`, which may therefore own nothing that has a destructor.
bool Guarded(absl::FunctionRef<void()> calls);

}  // namespace troupe::mujoco
