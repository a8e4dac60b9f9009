#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "proto/wire.pb.h"

// A language model's trajectories. Tokens travel as ids and end by their count, so nothing is
// encoded twice and no id stands for padding.
namespace troupe {

struct ScoredCompletion {
  std::vector<int32_t> tokens;   // At least one.
  std::vector<float> log_probs;  // Under the weights that chose them.
  std::optional<double> reward;  // Nothing if it could not be scored.

  bool operator==(const ScoredCompletion&) const = default;
};

struct PromptGroup {
  int64_t index = 0;  // Of the prompt, in the training split.
  std::vector<int32_t> prompt;
  std::vector<ScoredCompletion> completions;

  // Whether no two of its rewards differ.
  bool flat() const;
  bool operator==(const PromptGroup&) const = default;
};

// Adds the columns of `groups`, which all have one size.
void PackGroups(std::span<const PromptGroup> groups, wire::Fragment& fragment);

// Appends a group for each of the fragment's `envs`. DataLoss if the columns do not fit.
absl::Status UnpackGroups(const wire::Fragment& fragment, int64_t group_size,
                          std::vector<PromptGroup>& groups);

}  // namespace troupe
