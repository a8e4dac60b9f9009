#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/protocol/messages.h"
#include "runtime/store/store.h"

// status.json, which the controller keeps fresh, and summary.json, which ends a job.
namespace troupe {

struct ProcessStatus {
  Slot slot;
  std::string host;
  int64_t pid = 0;
  std::string activity;
};

struct RunStatus {
  // starting, running, evaluating or stopping; once ended, the summary's status, or "interrupted".
  std::string state;
  int64_t iteration = 0;
  int64_t env_steps = 0;
  int64_t total_env_steps = 0;
  std::optional<double> mean_return;
  double steps_per_second = 0;
  int policy_replicas = 0;  // How many the job should have.
  int rollout_replicas = 0;
  // Empty unless the job is held up; then who holds it up, and in what way.
  std::vector<std::string> waiting_for;
  std::string waiting_reason;
  std::vector<ProcessStatus> processes;
  // Evicted for silence. Whoever supervises them should kill them.
  std::vector<ProcessStatus> unresponsive;
  // The last few of `notice_count` notices.
  std::vector<std::string> notices;
  int64_t notice_count = 0;
};

struct Evaluation {
  int64_t episodes = 0;
  double mean_return = 0;
  double std_return = 0;
  double min_return = 0;
  double max_return = 0;
  double mean_length = 0;
  std::map<std::string, double> metrics = {};  // The means of a task's or the rewards' own.
};

// The checkpoint that evaluation during training scored highest.
struct BestScore {
  std::string checkpoint;
  int64_t iteration = 0;
  double mean_return = 0;
};

struct RunSummary {
  std::string status;  // succeeded, failed or stopped.
  std::string error;
  // These describe the newest checkpoint.
  int64_t iteration = 0;
  int64_t env_steps = 0;
  double train_seconds = 0;
  int64_t max_lag_seen = 0;
  std::optional<std::string> weights_checksum;
  std::optional<std::string> checkpoint;

  double wall_seconds = 0;
  std::optional<Evaluation> eval;
  std::optional<BestScore> best;
};

void MarkEnded(std::string state, RunStatus& status);
std::string ToJson(const RunStatus& status);
std::string ToJson(const RunSummary& summary);
std::string ToJson(const Evaluation& evaluation);
absl::StatusOr<RunStatus> ReadStatus(const Store& store);
absl::StatusOr<RunSummary> ReadSummary(const Store& store);
// The summary, or else its draft.
absl::StatusOr<RunSummary> ReadLatestSummary(const Store& store);
// Makes `summary` final, in place of any draft.
absl::Status PublishSummary(Store& store, const RunSummary& summary);

// Completes `summary` from the newest checkpoint and the job's start, writes it, and removes the
// job's secrets and whatever interrupted writes left.
absl::Status EndJob(Store& store, RunSummary summary);

}  // namespace troupe
