#pragma once

#include <string>

#include "runtime/process/replica_shell.h"

namespace troupe::learner {

// Is a policy replica, listening on `host`, until the job ends, and then ends the process.
[[noreturn]] void RunReplica(const ReplicaContext& context, const std::string& host);

}  // namespace troupe::learner
