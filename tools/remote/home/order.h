#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "tools/job/job.h"
#include "tools/remote/home/choice.h"
#include "tools/remote/job_file.h"

// How a job is put to an engine: DraftOrder and NameOrder, then DescribeOrder or else Approve, and
// Lodge in each run.
namespace troupe::remote {

// All but its name and what travels. It writes nothing.
JobFile DraftOrder(const Job& job, const Plan& plan, const Choice& choice,
                   const std::string& purpose);

// Gives it a new id.
void NameOrder(const std::string& title, const std::filesystem::path& run, JobFile& file);

// What the engine would be sent, and which files would travel. It contacts nothing.
absl::StatusOr<std::string> DescribeOrder(const JobFile& file);

// Has the engine check that it can take `runs` such jobs. It may ask the user, and build the image.
absl::Status Approve(const SiteFlags& flags, size_t runs, JobFile& file);

// Writes it and a new key into its run, for a tender to find.
absl::Status Lodge(const JobFile& file);

// Refuses a run of which an engine may still hold a job.
absl::Status CheckLetGo(const std::filesystem::path& run);
// Unless that refuses, unties the run from any earlier job, for a new one to begin.
absl::Status ForgetJob(const std::filesystem::path& run);

}  // namespace troupe::remote
