#include "runtime/store/scores.h"

#include <filesystem>
#include <tuple>

#include "absl/strings/str_split.h"
#include "runtime/data/json.h"
#include "runtime/store/run_files.h"

namespace troupe {
namespace {

constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;

std::string ScorePath(std::string_view folder) {
  return std::filesystem::path(folder) / kScoreName;
}

}  // namespace

absl::Status RecordScore(Store& store, Stamp checkpoint, const Evaluation& evaluation) {
  const std::string folder = CheckpointFolder(checkpoint.version);
  TROUPE_ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(store, folder));
  if (FromWire(manifest.shard.stamp()) != checkpoint) {
    return absl::NotFoundError(store.Describe(folder) + " has been replaced");
  }
  Json json = {{"iteration", checkpoint.version},
               {"env_steps", manifest.env_steps},
               {"weights_checksum", FormatChecksum(manifest.shard.weights_checksum())}};
  json.update(Json::parse(ToJson(evaluation)));
  const std::string line = DumpJson(json) + "\n";
  // A stop, or a resume, can save the same weights again.
  if (store.Read(ScorePath(folder)).value_or("") == line) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(store.Write(ScorePath(folder), line, kDurable));
  return store.Append(run_files::kEvaluations, line);
}

std::optional<double> ReadScore(const Store& store, std::string_view folder,
                                const Manifest& manifest) {
  const absl::StatusOr<std::string> text = store.Read(ScorePath(folder));
  if (!text.ok()) return std::nullopt;
  const auto read = [&](const Json& json) {
    const bool own =
        json.at("weights_checksum") == FormatChecksum(manifest.shard.weights_checksum());
    return own ? std::optional(json.at("mean_return").get<double>()) : std::nullopt;
  };
  return ReadJson(*text, read).value_or(std::nullopt);
}

absl::Status RewindScores(Store& store, int64_t iteration) {
  const absl::StatusOr<std::string> all = store.Read(run_files::kEvaluations);
  if (!all.ok()) return absl::IsNotFound(all.status()) ? absl::OkStatus() : all.status();
  std::string kept;
  for (const std::string_view line : absl::StrSplit(*all, '\n')) {
    const auto own =
        ReadJson(line, [](const Json& json) { return IntegerOf(json.at("iteration")); });
    if (own.ok() && *own <= iteration) absl::StrAppend(&kept, line, "\n");
  }
  return kept == *all ? absl::OkStatus() : store.Write(run_files::kEvaluations, kept, kDurable);
}

absl::StatusOr<std::optional<Best>> FindBest(const Store& store) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> iterations, ListCheckpoints(store));
  const auto rank = [](const Best& best) { return std::tuple(best.evaluated, best.mean_return); };
  std::optional<Best> best;
  for (const int64_t iteration : iterations) {
    const std::string folder = CheckpointFolder(iteration);
    const auto manifest = ReadManifest(store, folder);
    // A disk that fails for a moment must not cost the best checkpoint its place.
    for (const absl::Status& read : {manifest.status(), store.Read(ScorePath(folder)).status()}) {
      if (!read.ok() && !absl::IsNotFound(read) && !absl::IsDataLoss(read)) return read;
    }
    if (!manifest.ok()) continue;
    const std::optional<double> score = ReadScore(store, folder, *manifest);
    if (!score && !manifest->shard.has_mean_return()) continue;
    const Best own{iteration, score.value_or(manifest->shard.mean_return()), score.has_value()};
    if (!best || rank(own) >= rank(*best)) best = own;
  }
  return best;
}

}  // namespace troupe
