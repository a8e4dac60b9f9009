#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/dispatch/flags.h"
#include "tools/remote/home/backup.h"

// From a command line to the runs that it asks for.
namespace troupe {

// One run that the command asks for.
struct Request {
  // For a scheduler's lists.
  std::string Title() const { return seed ? name + "-seed" + std::to_string(*seed) : name; }

  Job job;
  std::string name;
  std::optional<int64_t> seed;  // If it is one of --seeds.
  std::filesystem::path root;
  std::optional<std::filesystem::path> repo_to_copy;
  std::optional<std::filesystem::path> in_place;      // The run that it goes on in.
  std::optional<std::string> slurm_flags;             // For the run to keep.
  std::optional<std::string> site_flags;              // Likewise.
  remote::Storage storage;                            // Unless a remote target's tender sees to it.
  std::shared_ptr<const remote::FetchedRun> fetched;  // Its origin, until it has a run of its own.
};

// Writes no run, and leaves each job's objection to the caller.
absl::StatusOr<std::vector<Request>> ReadRequests(const Flags& flags);

// Prepares each request's job, in as few passes over the data as their seeds allow.
absl::Status PrepareRequests(std::span<Request> requests);

}  // namespace troupe
