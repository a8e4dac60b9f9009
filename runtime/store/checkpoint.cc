#include "runtime/store/checkpoint.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "runtime/data/json.h"
#include "runtime/store/checkpoint_arrays.h"
#include "runtime/store/run_files.h"
#include "runtime/store/scores.h"

namespace troupe {
namespace {

// The shards of the 4,096 ranks that a replica may have take an eighth of it.
constexpr int64_t kMaxManifestBytes = 4 << 20;
constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;

std::string FileEnding(int64_t rank, int64_t ranks) {
  return (ranks > 1 ? absl::StrCat("-rank", rank, "-of-", ranks) : "") + ".safetensors";
}

const char* ChecksumKey(CheckpointFormat format) {
  return format == CheckpointFormat::kRanks ? "header_crc32c" : "crc32c";
}

absl::StatusOr<std::vector<int64_t>> ListFolders(const Store& store) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, store.List(run_files::kCheckpoints));
  std::vector<int64_t> iterations;
  for (const std::string& name : names) {
    int64_t iteration = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(name, "iteration_"), &iteration) &&
        JoinPath(run_files::kCheckpoints, name) == CheckpointFolder(iteration)) {
      iterations.push_back(iteration);
    }
  }
  std::ranges::sort(iterations);
  return iterations;
}

// The manifest goes first, so that a kill in between leaves no checkpoint rather than half of one.
absl::Status RemoveCheckpoint(Store& store, int64_t iteration) {
  TROUPE_RETURN_IF_ERROR(store.Remove(JoinPath(CheckpointFolder(iteration), kManifestName)));
  return store.Remove(CheckpointFolder(iteration));
}

uint32_t ChecksumOf(const Json& json) {
  uint32_t checksum = 0;
  if (!absl::SimpleHexAtoi(json.get<std::string>(), &checksum)) {
    throw std::invalid_argument("a checksum is not hexadecimal");
  }
  return checksum;
}

// Over all else in the manifest, however that is spaced.
uint32_t ManifestChecksum(Json manifest) {
  manifest.erase("crc32c");
  return Crc32c(DumpJson(manifest));
}

void ReadShardList(const Json& files, CheckpointFormat format, wire::Shard& first) {
  if (files.empty() || (files.size() > 1) != (format == CheckpointFormat::kRanks)) {
    throw std::invalid_argument("the number of its shards does not fit its format");
  }
  for (size_t rank = 0; rank < files.size(); ++rank) {
    const Json& file = files.at(rank);
    wire::Shard& shard = rank == 0 ? first : *first.add_others();
    shard.set_file(file.at("file").get<std::string>());
    shard.set_bytes(IntegerOf(file.at("bytes")));
    shard.set_crc32c(ChecksumOf(file.at(ChecksumKey(format))));
    if (shard.file().find('/') != std::string::npos) {
      throw std::invalid_argument("it names a file outside its folder");
    }
  }
}

Manifest ManifestFrom(const Json& json) {
  const int64_t format = IntegerOf(json.at("format_version"));
  if (format != 1 && format != 2) {
    throw std::invalid_argument(absl::StrCat("its format version is ", format,
                                             ", and this Troupe reads 1 and 2; upgrade Troupe"));
  }
  Manifest manifest{
      .shard = {}, .env_steps = IntegerOf(json.at("env_steps")), .config = json.at("config")};
  wire::Shard& shard = manifest.shard;
  shard.mutable_stamp()->set_epoch(IntegerOf(json.at("epoch")));
  shard.mutable_stamp()->set_version(IntegerOf(json.at("iteration")));
  shard.set_weights_checksum(ChecksumOf(json.at("weights_checksum")));
  if (!json.at("mean_return").is_null()) shard.set_mean_return(json.at("mean_return"));
  shard.set_train_seconds(json.at("train_seconds"));
  shard.set_max_lag_seen(IntegerOf(json.at("max_lag_seen")));
  ReadShardList(json.at("shards"), static_cast<CheckpointFormat>(format), shard);
  if (shard.stamp().version() < 0) throw std::invalid_argument("its iteration is negative");
  if (ManifestChecksum(json) != ChecksumOf(json.at("crc32c"))) {
    throw std::invalid_argument("it fails its checksum");
  }
  return manifest;
}

// Each is on the disk, and no rank's is left out.
absl::StatusOr<Json> ListShards(const Store& store, const std::string& folder,
                                const Manifest& manifest) {
  const std::vector<const wire::Shard*> shards = ShardsOf(manifest);
  Json files = Json::array();
  for (const wire::Shard* shard : shards) {
    const std::string path = JoinPath(folder, shard->file());
    const bool of_a_rank = shards.size() > 1 || absl::StrContains(shard->file(), "-rank");
    if (of_a_rank &&
        (shards.size() == 1 || !shard->file().ends_with(FileEnding(files.size(), shards.size())))) {
      return Damaged(store, path,
                     absl::StrCat("it is not rank ", files.size(), " of ", shards.size()));
    }
    TROUPE_ASSIGN_OR_RETURN(const int64_t bytes, store.Size(path));
    if (bytes != shard->bytes()) return Damaged(store, path, "it is not the size that was written");
    files.push_back({{"file", shard->file()},
                     {"bytes", bytes},
                     {ChecksumKey(FormatOf(manifest)), FormatChecksum(shard->crc32c())}});
  }
  return files;
}

}  // namespace

std::string CheckpointFolder(int64_t iteration) {
  return absl::StrCat(run_files::kCheckpoints, "/iteration_", iteration);
}

std::string FormatChecksum(uint32_t checksum) { return absl::StrFormat("%08x", checksum); }

absl::StatusOr<std::vector<int64_t>> ListCheckpoints(const Store& store) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> folders, ListFolders(store));
  std::vector<int64_t> iterations;
  for (const int64_t iteration : folders) {
    const absl::Status found =
        store.Size(JoinPath(CheckpointFolder(iteration), kManifestName)).status();
    if (absl::IsNotFound(found)) continue;
    TROUPE_RETURN_IF_ERROR(found);
    iterations.push_back(iteration);
  }
  return iterations;
}

absl::Status WriteShard(Store& store, const Tensors& tensors, wire::Shard& shard, Pulse* pulse,
                        Place place) {
  shard.set_file(
      absl::StrCat(kShardPrefix, shard.stamp().epoch(), FileEnding(place.rank, place.ranks())));
  const auto is_piece = [](const wire::Tensor& tensor) { return !tensor.whole().empty(); };
  if (place.ranks() == 1 && std::ranges::any_of(tensors, is_piece)) {
    return absl::InternalError("a replica's only rank holds just a piece of an array");
  }
  return WriteShardFile(store, JoinPath(CheckpointFolder(shard.stamp().version()), shard.file()),
                        place.ranks() > 1 ? CheckpointFormat::kRanks : CheckpointFormat::kOneRank,
                        tensors, shard, pulse);
}

absl::Status CopyCheckpoint(const Store& from, const Manifest& manifest, Store& to) {
  const std::string folder = CheckpointFolder(manifest.shard.stamp().version());
  for (const wire::Shard* shard : ShardsOf(manifest)) {
    const auto source = [&](Store::Put put) -> absl::Status {
      ShardFile file(from, "", *shard, FormatOf(manifest), nullptr, put);
      TROUPE_ASSIGN_OR_RETURN(std::vector<ShardFile::Entry> entries, file.ReadHeader());
      return file.Scan(entries);
    };
    TROUPE_RETURN_IF_ERROR(to.WriteFrom(JoinPath(folder, shard->file()), source, kDurable));
  }
  return CommitCheckpoint(to, manifest);
}

absl::Status CommitCheckpoint(Store& store, const Manifest& manifest) {
  const wire::Shard& shard = manifest.shard;
  const std::string folder = CheckpointFolder(shard.stamp().version());
  TROUPE_ASSIGN_OR_RETURN(const Json files, ListShards(store, folder, manifest));
  uint32_t weights_checksum = 0;
  for (const wire::Shard* each : ShardsOf(manifest)) weights_checksum += each->weights_checksum();
  Json json = {{"format_version", static_cast<int>(FormatOf(manifest))},
               {"iteration", shard.stamp().version()},
               {"epoch", shard.stamp().epoch()},
               {"env_steps", manifest.env_steps},
               {"weights_checksum", FormatChecksum(weights_checksum)},
               {"mean_return", shard.has_mean_return() ? Json(shard.mean_return()) : Json()},
               {"train_seconds", shard.train_seconds()},
               {"max_lag_seen", shard.max_lag_seen()},
               {"shards", files},
               {"config", manifest.config}};
  json["crc32c"] = FormatChecksum(ManifestChecksum(json));
  TROUPE_RETURN_IF_ERROR(
      store.Write(JoinPath(folder, kManifestName), DumpJson(json, 2) + "\n", kDurable));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> iterations, ListCheckpoints(store));
  if (iterations.empty() || iterations.back() <= shard.stamp().version()) return absl::OkStatus();
  for (const int64_t later : iterations) {
    if (later > shard.stamp().version()) TROUPE_RETURN_IF_ERROR(RemoveCheckpoint(store, later));
  }
  return RewindScores(store, shard.stamp().version());
}

absl::Status PruneCheckpoints(Store& store, int64_t keep_last, std::span<const int64_t> spared) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> iterations, ListCheckpoints(store));
  if (keep_last == 0 || std::ssize(iterations) <= keep_last) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const std::optional<Best> best, FindBest(store));
  for (const int64_t iteration : std::span(iterations).first(iterations.size() - keep_last)) {
    if ((best && best->iteration == iteration) || std::ranges::count(spared, iteration) > 0)
      continue;
    TROUPE_RETURN_IF_ERROR(RemoveCheckpoint(store, iteration));
  }
  return absl::OkStatus();
}

absl::Status SweepCheckpoints(Store& store, int64_t before) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> folders, ListFolders(store));
  for (const int64_t iteration : folders) {
    if (iteration >= before) break;
    const std::string folder = CheckpointFolder(iteration);
    const auto manifest = ReadManifest(store, folder);
    if (absl::IsNotFound(manifest.status())) TROUPE_RETURN_IF_ERROR(store.Remove(folder));
    if (!manifest.ok()) continue;
    std::set<std::string_view> listed;
    for (const wire::Shard* shard : ShardsOf(*manifest)) listed.insert(shard->file());
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.List(folder));
    for (const std::string& name : names) {
      const bool ours = name.starts_with(kShardPrefix) || name.ends_with(".tmp");
      if (ours && !listed.contains(name)) {
        TROUPE_RETURN_IF_ERROR(store.Remove(JoinPath(folder, name)));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) {
  return ReadJson(text, ManifestFrom);
}

absl::StatusOr<Manifest> ReadManifest(const Store& store, std::string_view folder) {
  const std::string path = JoinPath(folder, kManifestName);
  TROUPE_ASSIGN_OR_RETURN(const int64_t bytes, store.Size(path));
  if (bytes > kMaxManifestBytes) return Damaged(store, path, "it is over 4 MiB");
  TROUPE_ASSIGN_OR_RETURN(const std::string text, store.Read(path));
  auto manifest = ParseManifest(text);
  return manifest.ok() ? manifest : Damaged(store, path, manifest.status().message());
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const Store& store, std::string_view folder,
                                          const Reading& reading) {
  Checkpoint checkpoint;
  TROUPE_ASSIGN_OR_RETURN(checkpoint.manifest, ReadManifest(store, folder));
  TROUPE_ASSIGN_OR_RETURN(checkpoint.tensors,
                          ReadArrays(store, folder, checkpoint.manifest, reading));
  return checkpoint;
}

wire::Weights PolicyOf(Checkpoint checkpoint) {
  wire::Weights weights;
  *weights.mutable_stamp() = checkpoint.manifest.shard.stamp();
  for (wire::Tensor& tensor : checkpoint.tensors) {
    if (!tensor.name().starts_with(kPolicyPrefix)) continue;
    tensor.mutable_name()->erase(0, kPolicyPrefix.size());
    *weights.add_tensors() = std::move(tensor);
  }
  weights.set_checksum(Seal(*weights.mutable_tensors()));
  return weights;
}

absl::StatusOr<std::optional<Checkpoint>> ReadNewestCheckpoint(const Store& store,
                                                               const Reading& reading) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> iterations, ListCheckpoints(store));
  if (iterations.empty()) return std::nullopt;
  auto newest = ReadCheckpoint(store, CheckpointFolder(iterations.back()), reading);
  if (newest.ok()) return *std::move(newest);
  // To find one that is whole, every rank would read all of it. The next resume's check says which.
  if (reading.cutter != nullptr) return newest.status();
  std::string offer = "no earlier checkpoint is whole";
  for (const int64_t iteration : iterations | std::views::reverse | std::views::drop(1)) {
    if (!ReadCheckpoint(store, CheckpointFolder(iteration), {std::nullopt, reading.pulse}).ok())
      continue;
    offer = "to go on from the one before it, use --resume " +
            store.Describe(CheckpointFolder(iteration));
    break;
  }
  return absl::DataLossError(absl::StrCat(newest.status().message(), "; ", offer));
}

}  // namespace troupe
