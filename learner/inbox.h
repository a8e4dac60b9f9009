#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "runtime/protocol/messages.h"

namespace troupe::learner {

// The fragments that wait to be trained on. It admits only what the lag bound allows, which is what
// bounds its size.
class Inbox {
 public:
  explicit Inbox(int64_t max_lag) : max_lag_(max_lag) {}

  // Empties it, and expects each batch to come as these `parts`, which make up `envs`.
  void Expect(Range envs, std::vector<Range> parts);

  // Keeps the fragment unless it is unexpected, too old or a duplicate. `next_batch` is the first
  // that training has not taken.
  void Offer(const Message& message, int64_t next_batch);

  bool Has(int64_t batch, Range part) const { return fragments_.contains({batch, part}); }

  // The whole batch in environment order, or nothing yet.
  std::optional<std::vector<Message>> Take(int64_t batch);

  int64_t size() const { return std::ssize(fragments_); }

 private:
  const int64_t max_lag_;
  bool covered_ = false;
  std::vector<Range> parts_;
  std::map<std::pair<int64_t, Range>, Message> fragments_;
};

}  // namespace troupe::learner
