#include "learner/inbox.h"

#include <algorithm>

namespace troupe::learner {

void Inbox::Expect(Range envs, std::vector<Range> parts) {
  std::erase_if(parts, [](Range part) { return part.empty(); });
  parts_ = std::move(parts);
  covered_ = envs.empty() || !parts_.empty();
  fragments_.clear();
}

void Inbox::Offer(const Message& message, int64_t next_batch) {
  const wire::Fragment& fragment = message->fragment();
  const Range envs = FromWire(fragment.envs());
  const int64_t batch = fragment.batch();
  if (batch < next_batch || batch > next_batch + max_lag_) return;
  if (fragment.weights_version() < batch - max_lag_ || fragment.weights_version() > batch) return;
  if (std::ranges::binary_search(parts_, envs)) fragments_.emplace(std::pair(batch, envs), message);
}

std::optional<std::vector<Message>> Inbox::Take(int64_t batch) {
  if (!covered_ || !std::ranges::all_of(parts_, [&](Range part) { return Has(batch, part); })) {
    return std::nullopt;
  }
  std::vector<Message> whole;
  whole.reserve(parts_.size());
  for (const Range part : parts_) whole.push_back(fragments_.extract({batch, part}).mapped());
  return whole;
}

}  // namespace troupe::learner
