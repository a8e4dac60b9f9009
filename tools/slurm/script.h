#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/job/plan.h"
#include "tools/slurm/options.h"

namespace troupe::slurm {

inline constexpr std::string_view kLog = "logs/slurm.log";

struct Script {
  std::vector<std::string> options;  // The same as its directives.
  std::string text;
};

// The batch script that asks for the plan's resources, and then supervises the job in `run`.
absl::StatusOr<Script> MakeScript(const Job& job, const Plan& plan, const Options& options,
                                  const std::string& name, const std::filesystem::path& run);

// A job of one process, such as an evaluation: `troupe WORDS...`, in the place of a rollout
// replica.
struct Errand {
  std::filesystem::path folder;  // Where it runs, and keeps its log.
  std::vector<std::string> words;
  std::vector<std::filesystem::path> shared;  // What else a container must see.
};

Plan PlanErrand(const Job& job, const Options& options);
absl::StatusOr<Script> MakeErrandScript(const Job& job, Options options, const std::string& name,
                                        const Errand& errand);

}  // namespace troupe::slurm
