#include "controller/scoreboard.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe::controller {

void Scoreboard::Add(const wire::Scores& scores) {
  const Range episodes = FromWire(scores.episodes());
  const int width = scores.metric_names_size();
  if (Intersect(episodes, {0, std::ssize(returns_)}) != episodes ||
      scores.returns_size() != episodes.size() || scores.lengths_size() != episodes.size() ||
      scores.metrics_size() != episodes.size() * width) {
    return;
  }
  for (int i = 0; i < episodes.size(); ++i) {
    if (lengths_[episodes.begin + i] > 0 || scores.lengths(i) <= 0) continue;
    returns_[episodes.begin + i] = scores.returns(i);
    lengths_[episodes.begin + i] = scores.lengths(i);
    for (int metric = 0; metric < width; ++metric) {
      const float value = scores.metrics(i * width + metric);
      if (!std::isnan(value)) metrics_[scores.metric_names(metric)][episodes.begin + i] = value;
    }
    --missing_;
  }
}

Evaluation Scoreboard::Result() const {
  const auto count = static_cast<double>(returns_.size());
  const double mean = std::accumulate(returns_.begin(), returns_.end(), 0.0) / count;
  double squares = 0;
  for (const double value : returns_) squares += (value - mean) * (value - mean);
  std::map<std::string, double> metrics;
  for (const auto& [name, values] : metrics_) {
    if (values.empty()) continue;
    double sum = 0;
    for (const auto& [episode, value] : values) sum += value;
    metrics[name] = sum / static_cast<double>(values.size());
  }
  return {.episodes = std::ssize(returns_),
          .mean_return = mean,
          .std_return = std::sqrt(squares / count),
          .min_return = std::ranges::min(returns_),
          .max_return = std::ranges::max(returns_),
          .mean_length = std::accumulate(lengths_.begin(), lengths_.end(), 0.0) / count,
          .metrics = std::move(metrics)};
}

}  // namespace troupe::controller
