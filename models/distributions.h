#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/base/random.h"
#include "runtime/device/host_device.h"

// Action distributions over one row of an actor's outputs. Rollouts and learners call the same
// LogProb, so equal weights give a probability ratio of exactly 1.
namespace troupe {

// The derivatives of a loss with respect to one row's log-probability and entropy.
struct Sensitivity {
  float log_prob;
  float entropy;
};

// The outputs are logits, and an action is an index.
struct Categorical {
  int64_t outputs;

  TROUPE_HOST_DEVICE int64_t action_size() const { return 1; }

  TROUPE_HOST_DEVICE void Mode(const float* logits, float* action) const {
    int64_t best = 0;
    for (int64_t i = 1; i < outputs; ++i) best = logits[i] > logits[best] ? i : best;
    *action = static_cast<float>(best);
  }

  TROUPE_HOST_DEVICE void Sample(const float* logits, Random& random, float* action) const {
    const float log_total = LogTotal(logits);
    double remaining = random.Uniform();
    int64_t choice = 0;
    for (; choice + 1 < outputs; ++choice) {
      remaining -= std::exp(logits[choice] - log_total);
      if (remaining < 0) break;
    }
    *action = static_cast<float>(choice);
  }

  TROUPE_HOST_DEVICE float LogProb(const float* logits, const float* action) const {
    return logits[static_cast<int64_t>(*action)] - LogTotal(logits);
  }

  // Calls loss(log_prob, entropy), which returns a Sensitivity, and writes the loss's gradient.
  template <typename Loss>
  TROUPE_HOST_DEVICE void Differentiate(const float* logits, const float* action, const Loss& loss,
                                        float* d_logits, float* /*d_log_std*/) const {
    const auto choice = static_cast<int64_t>(*action);
    float* probs = d_logits;
    // LogTotal's arithmetic, but that it keeps the exponentials.
    const float largest = Largest(logits);
    float total = 0;
    for (int64_t i = 0; i < outputs; ++i) total += probs[i] = std::exp(logits[i] - largest);
    const float log_total = largest + std::log(total);
    float entropy = 0;
    for (int64_t i = 0; i < outputs; ++i) {
      probs[i] /= total;
      entropy -= probs[i] * (logits[i] - log_total);
    }
    const Sensitivity d = loss(logits[choice] - log_total, entropy);
    for (int64_t i = 0; i < outputs; ++i) {
      d_logits[i] = -probs[i] * (d.log_prob + d.entropy * (logits[i] - log_total + entropy));
    }
    d_logits[choice] += d.log_prob;
  }

 private:
  TROUPE_HOST_DEVICE float Largest(const float* logits) const {
    float largest = logits[0];
    for (int64_t i = 1; i < outputs; ++i) largest = logits[i] > largest ? logits[i] : largest;
    return largest;
  }

  TROUPE_HOST_DEVICE float LogTotal(const float* logits) const {
    const float largest = Largest(logits);
    float total = 0;
    for (int64_t i = 0; i < outputs; ++i) total += std::exp(logits[i] - largest);
    return largest + std::log(total);
  }
};

// An independent Categorical for each branch, with their logits end to end.
struct MultiCategorical {
  int64_t outputs;
  int64_t branch_count;
  const int64_t* branches;  // The choices in each.

  TROUPE_HOST_DEVICE int64_t action_size() const { return branch_count; }

  TROUPE_HOST_DEVICE void Mode(const float* logits, float* action) const {
    for (int64_t i = 0; i < branch_count; logits += branches[i++]) {
      Categorical{branches[i]}.Mode(logits, action + i);
    }
  }

  TROUPE_HOST_DEVICE void Sample(const float* logits, Random& random, float* action) const {
    for (int64_t i = 0; i < branch_count; logits += branches[i++]) {
      Categorical{branches[i]}.Sample(logits, random, action + i);
    }
  }

  TROUPE_HOST_DEVICE float LogProb(const float* logits, const float* action) const {
    float log_prob = 0;
    for (int64_t i = 0; i < branch_count; logits += branches[i++]) {
      log_prob += Categorical{branches[i]}.LogProb(logits, action + i);
    }
    return log_prob;
  }

  // The loss needs the sums over the branches before any of them can have its gradient.
  template <typename Loss>
  TROUPE_HOST_DEVICE void Differentiate(const float* logits, const float* action, const Loss& loss,
                                        float* d_logits, float* d_log_std) const {
    const auto each_branch = [&](const auto& branch_loss) {
      for (int64_t i = 0, first = 0; i < branch_count; first += branches[i++]) {
        Categorical{branches[i]}.Differentiate(logits + first, action + i, branch_loss,
                                               d_logits + first, d_log_std);
      }
    };
    float total_log_prob = 0;
    float total_entropy = 0;
    each_branch([&](float log_prob, float entropy) {
      total_log_prob += log_prob;
      total_entropy += entropy;
      return Sensitivity{};
    });
    const Sensitivity d = loss(total_log_prob, total_entropy);
    each_branch([&](float /*log_prob*/, float /*entropy*/) { return d; });
  }
};

// The outputs are means. The standard deviations are learned apart from the observation.
struct Gaussian {
  static constexpr float kHalfLogTwoPi = 0.9189385332046727F;

  int64_t outputs;
  const float* log_std;
  const float* inverse_std;

  TROUPE_HOST_DEVICE int64_t action_size() const { return outputs; }

  TROUPE_HOST_DEVICE void Mode(const float* mean, float* action) const {
    for (int64_t i = 0; i < outputs; ++i) action[i] = mean[i];
  }

  TROUPE_HOST_DEVICE void Sample(const float* mean, Random& random, float* action) const {
    for (int64_t i = 0; i < outputs; ++i) action[i] = mean[i] + random.Normal() / inverse_std[i];
  }

  TROUPE_HOST_DEVICE float LogProb(const float* mean, const float* action) const {
    float log_prob = 0;
    for (int64_t i = 0; i < outputs; ++i) {
      const float z = (action[i] - mean[i]) * inverse_std[i];
      log_prob -= 0.5F * z * z + log_std[i] + kHalfLogTwoPi;
    }
    return log_prob;
  }

  template <typename Loss>
  TROUPE_HOST_DEVICE void Differentiate(const float* mean, const float* action, const Loss& loss,
                                        float* d_mean, float* d_log_std) const {
    float entropy = 0;
    for (int64_t i = 0; i < outputs; ++i) entropy += 0.5F + kHalfLogTwoPi + log_std[i];
    const Sensitivity d = loss(LogProb(mean, action), entropy);
    for (int64_t i = 0; i < outputs; ++i) {
      const float z = (action[i] - mean[i]) * inverse_std[i];
      d_mean[i] = d.log_prob * z * inverse_std[i];
      d_log_std[i] = d.log_prob * (z * z - 1) + d.entropy;
    }
  }
};

}  // namespace troupe
