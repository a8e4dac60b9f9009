#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/envs/environments.h"
#include "tools/evaluate/request.h"
#include "tools/job/job.h"
#include "tools/job/saved_policy.h"

// The conditions under which a policy is evaluated.
namespace troupe::evaluate {

struct Scenario {
  std::string name;  // Empty for the conditions of training.
  std::string path;
  std::vector<Override> overrides;
};

// One for each of the request's files, or one alone if it has none. Each ends with the request's
// own --set and --episodes.
absl::StatusOr<std::vector<Scenario>> ReadScenarios(const Request& request);

// The job that trained a policy, as the scenario changes it. No Python is started.
absl::StatusOr<Job> DraftScenario(const Training& training, const Scenario& scenario);

// The environment of such a job, which it completes. It must suit the policy of `training`.
absl::StatusOr<EnvironmentKind> FindEnvironmentFor(const Training& training, Job& job);

}  // namespace troupe::evaluate
