#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "learner/algorithms/algorithm.h"
#include "learner/off_policy/minibatch.h"
#include "learner/off_policy/part.h"
#include "learner/optimizer.h"
#include "learner/sums.h"
#include "runtime/device/graph.h"

namespace troupe::learner {

// Adam's steps on one loss, whose gradient and statistics are summed over the learners.
class Descent final : public Part {
 public:
  using Work = absl::FunctionRef<void(Device)>;

  // `groups` are the parameters, on the device, and `statistics` name the means that it reports.
  Descent(const AlgorithmSetup& setup, Parts& parts, std::string name,
          std::vector<std::span<float>> groups, std::vector<std::string_view> statistics);

  // `differentiate` fills all the gradients and statistics, and `finish` follows the step. A GPU
  // records both and replays them, so they must do the same each time.
  absl::Status Step(Device device, const Minibatch& batch, Collective& collective,
                    Work differentiate, Work finish);

  // For `differentiate`. A statistic has a number for each row.
  std::span<float> gradients(size_t group);
  float* statistic(int64_t index) { return row_statistics_ + index * rows_; }

  // Adds the iteration's metrics, once the host's side is current. An error if every step failed.
  absl::Status Report(wire::Record& record) const override;

  void Initialize() override { optimizer_.Reset(); }
  void AddViews(TensorViews& views) override { optimizer_.AddViews(name_ + "_", views); }
  void Refresh() override;
  void BeginIteration(Device device, int64_t version) override;
  void StartDownload() override;

 private:
  const Config config_;
  const std::string name_;
  const std::vector<std::span<float>> groups_;
  const std::vector<std::string_view> statistics_;
  const int64_t parameter_count_;
  Optimizer optimizer_;
  const Buffer<float> gradients_;  // Each group's, and then the statistics' means.
  const Buffer<double> squares_;
  Sums sums_;

  int64_t steps_ = 0;  // In this iteration, as are the totals of the statistics.
  Mirror<double> totals_;
  int64_t rows_ = 0;
  float* row_statistics_ = nullptr;
  Scratch<float> room_;
  Graph differentiate_;
  Graph apply_;
};

}  // namespace troupe::learner
