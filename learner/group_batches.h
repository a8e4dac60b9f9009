#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/language/model.h"
#include "runtime/data/completions.h"

// How a batch of completions is cut up.
namespace troupe::learner {

// The minibatch of each of the job's completions, by prompt and then by place in its group. Groups
// are dealt out in turn, so that every learner has some in each, and stay whole where sizes allow.
std::vector<int64_t> Minibatches(int64_t prompts, int64_t group_size, int64_t count);

// For each completion, how many of its first tokens to leave out of the loss: the longest start
// that it shares with others, if that has `min_tokens` or more, none of them shares a longer one,
// and their rewards differ. A `min_tokens` of 0 leaves out none.
std::vector<int64_t> MisleadingPrefixes(const PromptGroup& group, int64_t min_tokens);

// Packs completions, in order, into passes of at most `budget` tokens, in which a prompt counts
// once. One that is over the budget with its prompt goes alone.
class MicroBatches {
 public:
  struct One {
    std::vector<language::Group> groups;
    int64_t completions = 0;
    int64_t tokens = 0;
  };

  explicit MicroBatches(int64_t budget) : budget_(budget) {}

  // Completions share a prompt if they give the same span.
  void Add(std::span<const int32_t> prompt, std::span<const int32_t> completion);
  const std::vector<One>& all() const { return all_; }

 private:
  const int64_t budget_;
  std::vector<One> all_;
};

}  // namespace troupe::learner
