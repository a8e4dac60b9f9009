#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/store/run_status.h"
#include "runtime/store/store.h"
#include "tools/slurm/record.h"

namespace troupe {

struct Findings {
  RunStatus status;
  absl::StatusOr<RunSummary> summary;
  std::optional<slurm::Standing> standing;
};

// status.json, corrected for what a controller cannot say of itself.
Findings ExamineRun(const std::filesystem::path& run, const Store& store);

}  // namespace troupe
