#include "runtime/store/run_status.h"

#include <limits>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "runtime/data/json.h"
#include "runtime/store/checkpoint.h"
#include "runtime/store/run_files.h"
#include "runtime/store/scores.h"

// JSON's null stands for an empty optional.
template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(troupe::Json& json, const std::optional<T>& value) {
    json = value ? troupe::Json(*value) : troupe::Json();
  }
  static void from_json(const troupe::Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(json.get<T>());
  }
};

namespace troupe {

void to_json(Json& json, const ProcessStatus& process) {
  json = {{"role", RoleName(process.slot.role)},
          {"replica", process.slot.replica},
          {"rank", process.slot.rank},
          {"host", process.host},
          {"pid", process.pid},
          {"activity", process.activity}};
}

void from_json(const Json& json, ProcessStatus& process) {
  process = {{wire::CONTROLLER, json.at("replica"), json.at("rank")},
             json.at("host"),
             json.at("pid"),
             json.at("activity")};
  for (const wire::Role role : {wire::POLICY, wire::ROLLOUT}) {
    if (json.at("role") == RoleName(role)) process.slot.role = role;
  }
}

// A missing field takes its default, so that a release can add fields and still read older runs.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunStatus, state, iteration, env_steps,
                                                total_env_steps, mean_return, steps_per_second,
                                                policy_replicas, rollout_replicas, waiting_for,
                                                waiting_reason, processes, unresponsive, notices,
                                                notice_count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Evaluation, episodes, mean_return, std_return,
                                                min_return, max_return, mean_length, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BestScore, checkpoint, iteration, mean_return)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunSummary, status, error, iteration, env_steps,
                                                train_seconds, wall_seconds, max_lag_seen,
                                                weights_checksum, checkpoint, eval, best)

namespace {

template <typename T>
absl::StatusOr<T> ReadRecord(const Store& store, std::string_view path) {
  TROUPE_ASSIGN_OR_RETURN(const std::string text, store.Read(path));
  auto record = ReadJson(text, [](const Json& json) { return json.get<T>(); });
  if (!record.ok()) return Annotate(record.status(), "cannot load " + store.Describe(path));
  return record;
}

}  // namespace

void MarkEnded(std::string state, RunStatus& status) {
  status.state = std::move(state);
  status.waiting_for.clear();
  status.waiting_reason.clear();
  status.processes.clear();
  status.unresponsive.clear();
}

std::string ToJson(const RunStatus& status) { return DumpJson(status, 2) + "\n"; }

std::string ToJson(const RunSummary& summary) { return DumpJson(summary, 2) + "\n"; }

std::string ToJson(const Evaluation& evaluation) { return DumpJson(evaluation, 2) + "\n"; }

absl::StatusOr<RunStatus> ReadStatus(const Store& store) {
  return ReadRecord<RunStatus>(store, run_files::kStatus);
}

absl::StatusOr<RunSummary> ReadSummary(const Store& store) {
  return ReadRecord<RunSummary>(store, run_files::kSummary);
}

absl::StatusOr<RunSummary> ReadLatestSummary(const Store& store) {
  auto summary = ReadSummary(store);
  if (!absl::IsNotFound(summary.status())) return summary;
  return ReadRecord<RunSummary>(store, run_files::kDraftSummary);
}

absl::Status PublishSummary(Store& store, const RunSummary& summary) {
  TROUPE_RETURN_IF_ERROR(
      store.Write(run_files::kSummary, ToJson(summary), Store::Durability::kSurvivesPowerLoss));
  return store.Remove(run_files::kDraftSummary);
}

absl::Status EndJob(Store& store, RunSummary summary) {
  if (const auto saved = ListCheckpoints(store); saved.ok() && !saved->empty()) {
    const std::string folder = CheckpointFolder(saved->back());
    if (const auto manifest = ReadManifest(store, folder); manifest.ok()) {
      summary.iteration = saved->back();
      summary.env_steps = manifest->env_steps;
      summary.train_seconds = manifest->shard.train_seconds();
      summary.max_lag_seen = manifest->shard.max_lag_seen();
      summary.weights_checksum = FormatChecksum(manifest->shard.weights_checksum());
      summary.checkpoint = folder;
    }
  }
  if (const auto best = FindBest(store).value_or(std::nullopt); best && best->evaluated) {
    summary.best = {CheckpointFolder(best->iteration), best->iteration, best->mean_return};
  }
  int64_t start_micros = 0;
  if (absl::SimpleAtoi(store.Read(run_files::kStartTime).value_or(""), &start_micros)) {
    summary.wall_seconds = absl::ToDoubleSeconds(absl::Now() - absl::FromUnixMicros(start_micros));
  }
  const bool draft = summary.status != "succeeded" && store.Exists(run_files::kMayRetry);
  const auto write = [&] {
    return store.Write(draft ? run_files::kDraftSummary : run_files::kSummary, ToJson(summary),
                       Store::Durability::kSurvivesPowerLoss);
  };
  absl::Status status = SweepCheckpoints(store, std::numeric_limits<int64_t>::max());
  const bool written = write().ok();
  status.Update(store.Remove(run_files::kJob));
  if (!written) status.Update(write());  // On a full disk, that may have made room.
  return status;
}

}  // namespace troupe
