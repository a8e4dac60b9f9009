#include "learner/group_batches.h"

#include <algorithm>

#include "runtime/base/range.h"

namespace troupe::learner {

std::vector<int64_t> Minibatches(int64_t prompts, int64_t group_size, int64_t count) {
  std::vector<int64_t> minibatches(prompts * group_size);
  int64_t dealt = 0;
  int64_t current = 0;
  for (int64_t hand = 0; hand < std::min(count, prompts); ++hand) {
    for (int64_t prompt = hand; prompt < prompts; prompt += count) {
      for (int64_t i = 0; i < group_size; ++i) {
        if (dealt++ == Share(prompts * group_size, count, current).end) ++current;
        minibatches[prompt * group_size + i] = current;
      }
    }
  }
  return minibatches;
}

std::vector<int64_t> MisleadingPrefixes(const PromptGroup& group, int64_t min_tokens) {
  const std::vector<ScoredCompletion>& all = group.completions;
  std::vector<int64_t> prefixes(all.size());
  if (min_tokens == 0) return prefixes;
  const auto common = [&](size_t i, size_t j) -> int64_t {
    if (i == j || !all[i].reward || !all[j].reward) return 0;
    return std::ranges::mismatch(all[i].tokens, all[j].tokens).in1 - all[i].tokens.begin();
  };
  std::vector<int64_t> longest(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t j = 0; j < all.size(); ++j) longest[i] = std::max(longest[i], common(i, j));
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (longest[i] < min_tokens || longest[i] == std::ssize(all[i].tokens)) continue;
    bool innermost = true;
    bool differ = false;
    for (size_t j = 0; j < all.size(); ++j) {
      if (common(i, j) < longest[i]) continue;
      innermost &= longest[j] == longest[i];
      differ |= all[j].reward != all[i].reward;
    }
    if (innermost && differ) prefixes[i] = longest[i];
  }
  return prefixes;
}

void MicroBatches::Add(std::span<const int32_t> prompt, std::span<const int32_t> completion) {
  const auto cost = [&](const One& one) {
    const bool shared = !one.groups.empty() && one.groups.back().prompt.data() == prompt.data();
    return std::ssize(completion) + (shared ? 0 : std::ssize(prompt));
  };
  if (all_.empty() || all_.back().tokens + cost(all_.back()) > budget_) all_.emplace_back();
  One& one = all_.back();
  const int64_t tokens = cost(one);
  if (tokens > std::ssize(completion)) one.groups.push_back({prompt, {}});
  one.groups.back().completions.push_back(completion);
  one.tokens += tokens;
  ++one.completions;
}

}  // namespace troupe::learner
