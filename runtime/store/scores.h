#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/store/checkpoint.h"
#include "runtime/store/run_status.h"

// What evaluation during training finds, and which checkpoint that makes the best.
namespace troupe {

// Beside a checkpoint's manifest. It names the weights, so it never passes to a replacement.
inline constexpr std::string_view kScoreName = "score.json";

// Keeps the result with the checkpoint, and in the run's list of evaluations. NotFound if the
// checkpoint is gone, or has been replaced.
absl::Status RecordScore(Store& store, Stamp checkpoint, const Evaluation& evaluation);

// The mean return of the checkpoint in `folder`, if it has been evaluated.
std::optional<double> ReadScore(const Store& store, std::string_view folder,
                                const Manifest& manifest);

// Drops from the list of evaluations those after `iteration`.
absl::Status RewindScores(Store& store, int64_t iteration);

struct Best {
  int64_t iteration = 0;
  double mean_return = 0;
  bool evaluated = false;  // Otherwise that is its return in training.
};

// The checkpoint with the highest score or, where none has one, the highest return in training. Of
// equals it is the latest. Nothing if none has either.
absl::StatusOr<std::optional<Best>> FindBest(const Store& store);

}  // namespace troupe
