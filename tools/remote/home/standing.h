#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/data/json.h"
#include "runtime/store/run_status.h"
#include "tools/remote/job_file.h"

// What home knows of a job on an engine, from the files that its tender keeps.
namespace troupe::remote {

inline constexpr std::string_view kTenderLog = ".target/tender.log";

struct Standing {
  // Whether the engine may hold anything of the job.
  bool is_held() const { return phase != "new" && phase != "ended"; }

  std::string phase = "new";  // Then queued, running, removing and ended.
  std::string reason;
  std::string error;
  Json facts = Json::object();
};

Standing ReadStanding(const std::filesystem::path& run);

// Nothing for a run that was not sent to an engine, or whose job this user cannot see.
absl::StatusOr<std::optional<JobFile>> FindJobFile(const std::filesystem::path& run);
std::string TargetOf(const JobFile& job);

bool IsTended(const std::filesystem::path& run);

// Corrects the last status that has come home for what the engine has said since.
void ShowQueue(const std::string& target, const Standing& standing, RunStatus& status);

// A line for each.
std::string DescribeFacts(const Json& facts);

}  // namespace troupe::remote
