#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "proto/wire.pb.h"
#include "runtime/config/config.h"
#include "tools/job/job.h"
#include "tools/job/networks.h"

// The bytes that a job's messages, queues and replicas take. memory.h has a language model's ranks.
namespace troupe {

// Refuses, by key, a batch, a queue, a replay or an actor that is over its limit.
absl::Status CheckSizes(const LoadedConfig& loaded, const wire::Spaces& spaces,
                        const NetworkSpec& actor);
// The same for a language model's batch and queue.
absl::Status CheckTextSizes(const Job& job);

// A generous bound, as if one learner held the whole batch and LibTorch kept every activation.
int64_t ReplicaBytes(const Config& config, const wire::Spaces& spaces, const Networks& networks);

}  // namespace troupe
