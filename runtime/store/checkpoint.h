#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/place.h"
#include "runtime/base/pulse.h"
#include "runtime/data/piece.h"
#include "runtime/store/store.h"

// A checkpoint is a folder of safetensors shards and a manifest. It exists once its manifest does,
// and the manifest is written last, so a checkpoint is whole or absent. Format 1 has one shard, and
// format 2 has one for each rank of a replica.
namespace troupe {

inline constexpr std::string_view kManifestName = "manifest.json";
// Starts the names of a checkpoint's files of tensors.
inline constexpr std::string_view kShardPrefix = "state-epoch";
// Starts the names of the tensors that acting needs.
inline constexpr std::string_view kPolicyPrefix = "policy/";
// And of the rest of the algorithm's state.
inline constexpr std::string_view kLearnerPrefix = "learner/";

struct Manifest {
  // Once read, its weights_checksum is the sum of all the ranks', and those of the others are 0.
  wire::Shard shard;
  int64_t env_steps = 0;
  std::string config;  // As TOML, so that a checkpoint resumes away from its run.
};

std::string CheckpointFolder(int64_t iteration);

// How weights_checksum is written wherever users see it.
std::string FormatChecksum(uint32_t checksum);

// The iterations that have a manifest, oldest first. A folder that cannot be read is an error,
// so that it is never taken for a run with no checkpoint.
absl::StatusOr<std::vector<int64_t>> ListCheckpoints(const Store& store);

// A learner's half. Fills in the file, size and checksum of `shard`. The pulse beats as it goes.
absl::Status WriteShard(Store& store, const Tensors& tensors, wire::Shard& shard,
                        Pulse* pulse = nullptr, Place place = {});

// Copies a checkpoint from the root of `from`, a piece at a time, and commits it.
absl::Status CopyCheckpoint(const Store& from, const Manifest& manifest, Store& to);

// The controller's half, with the shards in the order of their ranks. Later iterations are removed:
// they belong to training that was abandoned.
absl::Status CommitCheckpoint(Store& store, const Manifest& manifest);

// Keeps the newest `keep_last` (all, for 0), the best, and those of the `spared` iterations.
absl::Status PruneCheckpoints(Store& store, int64_t keep_last,
                              std::span<const int64_t> spared = {});

// Removes what interrupted writes left in the folders of iterations below `before`.
absl::Status SweepCheckpoints(Store& store, int64_t before);

// The readers name the damaged file. `folder` is relative to the store, and may be empty.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);
absl::StatusOr<Manifest> ReadManifest(const Store& store, std::string_view folder);

// Every byte is checked, whichever tensors are kept. But where format 2 is asked for some, only the
// pieces that they need are read.
struct Reading {
  std::optional<std::string_view> prefix = "";  // Of the names that are kept. Nothing keeps none.
  Pulse* pulse = nullptr;
  bool (*wanted)(std::string_view name) = nullptr;  // Narrows them further.
  Cutter cutter = nullptr;  // Keeps only a rank's piece of each, whatever the writers' layout.
};

struct Checkpoint {
  Manifest manifest;
  Tensors tensors;
};

// Its newest policy, stamped and sealed as it was published.
wire::Weights PolicyOf(Checkpoint checkpoint);

// Nothing if there is no checkpoint. If the newest is damaged, the error offers the newest that is
// whole, which is never taken unasked.
absl::StatusOr<std::optional<Checkpoint>> ReadNewestCheckpoint(const Store& store,
                                                               const Reading& reading = {});
absl::StatusOr<Checkpoint> ReadCheckpoint(const Store& store, std::string_view folder,
                                          const Reading& reading = {});

}  // namespace troupe
