#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/wire.pb.h"
#include "runtime/config/config.h"
#include "runtime/python/guest.h"

// What a job asks Python to make, and what that turns out to be.
namespace troupe::python {

// The env.id of an environment that only the launcher knows.
inline constexpr std::string_view kLauncherId = "launcher";

struct Description {
  // From a worker's answer, or from env.spaces.
  static absl::StatusOr<Description> FromJson(const Json& json);

  wire::Spaces spaces;
  bool batched = false;  // One Python object steps many environments.
};

// What env.spaces holds, unless that is missing or was found for another env.id.
std::optional<Description> RecordedDescription(const Config& config);

// An error that says how `now` differs, unless a policy for `before` fits it.
absl::Status CheckSameSpaces(const wire::Spaces& before, const wire::Spaces& now);

Guest::Options WorkerOptions(const Config& config, const std::optional<Launcher>& launcher);
// The Request of tools/python/troupe/_envs/recipe.py.
Json RequestOf(const Config& config, const std::optional<Launcher>& launcher);
// Names the key behind a deadline that a start has missed.
absl::Status ExplainStart(const absl::Status& status);

// ` (did you mean "x"?)` for the built-in id that `id` may misspell, or empty.
std::string NearBuiltIn(std::string_view id);

// Sees that Python knows env.id. It makes no environment.
absl::Status LookUp(const LoadedConfig& loaded, const std::optional<Launcher>& launcher);

struct Inspection {
  Description description;
  std::string record;  // For env.spaces.
  std::vector<std::string> notices;
};

// Makes the environment in a process of its own, and steps it.
absl::StatusOr<Inspection> Inspect(const LoadedConfig& loaded,
                                   const std::optional<Launcher>& launcher);

}  // namespace troupe::python
