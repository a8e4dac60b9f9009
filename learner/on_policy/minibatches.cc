#include "learner/on_policy/minibatches.h"

#include <numeric>
#include <utility>

#include "runtime/base/random.h"

namespace troupe::learner {

void Minibatches::Deal(int64_t pass, Range envs) {
  labels_.resize(envs.size() * steps_);
  samples_.resize(labels_.size());
  // A counting sort. The counts sit two places up, so that filling leaves each start in its place.
  starts_.assign(count_ + 2, 0);
  auto label = static_cast<int32_t>(envs.begin * steps_ % count_);
  for (int64_t env = 0; env < envs.size(); ++env) {
    int32_t* labels = &labels_[env * steps_];
    Random random(seed_, Purpose::kMinibatch, envs.begin + env, pass);
    for (int64_t step = 0; step < steps_; ++step) {
      labels[step] = label;
      ++starts_[label + 2];
      label = label + 1 == count_ ? 0 : label + 1;
      if (count_ > 1) std::swap(labels[step], labels[random.Below(step + 1)]);
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  int32_t sample = 0;
  for (int64_t step = 0; step < steps_; ++step) {
    for (int64_t env = 0; env < envs.size(); ++env) {
      samples_[starts_[labels_[env * steps_ + step] + 1]++] = sample++;
    }
  }
}

}  // namespace troupe::learner
