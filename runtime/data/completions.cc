#include "runtime/data/completions.h"

#include <algorithm>
#include <cmath>

#include "runtime/data/tensor.h"

namespace troupe {
namespace {

// A ragged column is its rows end to end, and has their lengths in another.
constexpr std::string_view kIndex = "prompt/index";
constexpr std::string_view kPromptLengths = "prompt/lengths";
constexpr std::string_view kPromptTokens = "prompt/tokens";
constexpr std::string_view kLengths = "completion/lengths";
constexpr std::string_view kTokens = "completion/tokens";
constexpr std::string_view kLogProbs = "completion/log_probs";
constexpr std::string_view kRewards = "completion/rewards";  // NaN for none.

template <typename T>
void AddColumn(wire::Fragment& fragment, std::string_view name, const std::vector<T>& values) {
  std::ranges::copy(values,
                    AddTensor<T>(*fragment.mutable_columns(), name, {std::ssize(values)}).begin());
}

template <typename T>
void Append(const std::vector<T>& row, std::vector<T>& column) {
  column.insert(column.end(), row.begin(), row.end());
}

template <typename T>
absl::StatusOr<std::span<const T>> FindRagged(const Tensors& columns, std::string_view name,
                                              std::span<const int32_t> lengths) {
  int64_t total = 0;
  for (const int32_t length : lengths) {
    if (length < 1) return absl::DataLossError(absl::StrCat(name, " has an empty row"));
    total += length;
  }
  return FindTensor<T>(columns, name, {total});
}

template <typename T>
std::vector<T> TakeRow(std::span<const T>& column, int32_t length) {
  const auto row = std::exchange(column, column.subspan(length)).first(length);
  return {row.begin(), row.end()};
}

}  // namespace

bool PromptGroup::flat() const {
  std::optional<double> first;
  for (const ScoredCompletion& completion : completions) {
    if (!first) first = completion.reward;
    if (completion.reward && completion.reward != first) return false;
  }
  return true;
}

void PackGroups(std::span<const PromptGroup> groups, wire::Fragment& fragment) {
  std::vector<int64_t> indices;
  std::vector<int32_t> prompt_lengths;
  std::vector<int32_t> prompts;
  std::vector<int32_t> lengths;
  std::vector<int32_t> tokens;
  std::vector<float> log_probs;
  std::vector<double> rewards;
  for (const PromptGroup& group : groups) {
    indices.push_back(group.index);
    prompt_lengths.push_back(static_cast<int32_t>(group.prompt.size()));
    Append(group.prompt, prompts);
    for (const ScoredCompletion& completion : group.completions) {
      lengths.push_back(static_cast<int32_t>(completion.tokens.size()));
      Append(completion.tokens, tokens);
      Append(completion.log_probs, log_probs);
      rewards.push_back(completion.reward.value_or(NAN));
    }
  }
  AddColumn(fragment, kIndex, indices);
  AddColumn(fragment, kPromptLengths, prompt_lengths);
  AddColumn(fragment, kPromptTokens, prompts);
  AddColumn(fragment, kLengths, lengths);
  AddColumn(fragment, kTokens, tokens);
  AddColumn(fragment, kLogProbs, log_probs);
  AddColumn(fragment, kRewards, rewards);
}

absl::Status UnpackGroups(const wire::Fragment& fragment, int64_t group_size,
                          std::vector<PromptGroup>& groups) {
  const Tensors& columns = fragment.columns();
  TROUPE_ASSIGN_OR_RETURN(const auto indices, FindTensor<int64_t>(columns, kIndex, {kAnyLength}));
  const int64_t count = std::ssize(indices);
  if (fragment.envs().begin() < 0 || fragment.envs().end() - count != fragment.envs().begin()) {
    return absl::DataLossError("it has the wrong number of prompts");
  }
  TROUPE_ASSIGN_OR_RETURN(const auto prompt_lengths,
                          FindTensor<int32_t>(columns, kPromptLengths, {count}));
  TROUPE_ASSIGN_OR_RETURN(const auto lengths,
                          FindTensor<int32_t>(columns, kLengths, {count * group_size}));
  TROUPE_ASSIGN_OR_RETURN(const auto rewards,
                          FindTensor<double>(columns, kRewards, {count * group_size}));
  TROUPE_ASSIGN_OR_RETURN(auto prompts,
                          FindRagged<int32_t>(columns, kPromptTokens, prompt_lengths));
  TROUPE_ASSIGN_OR_RETURN(auto tokens, FindRagged<int32_t>(columns, kTokens, lengths));
  TROUPE_ASSIGN_OR_RETURN(auto log_probs, FindRagged<float>(columns, kLogProbs, lengths));
  for (int64_t g = 0; g < count; ++g) {
    groups.push_back({indices[g], TakeRow(prompts, prompt_lengths[g]), {}});
    for (int64_t i = g * group_size; i < (g + 1) * group_size; ++i) {
      groups.back().completions.push_back(
          {TakeRow(tokens, lengths[i]), TakeRow(log_probs, lengths[i]),
           std::isfinite(rewards[i]) ? std::optional(rewards[i]) : std::nullopt});
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
