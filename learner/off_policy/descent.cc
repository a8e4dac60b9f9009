#include "learner/off_policy/descent.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "learner/off_policy/kernels.h"
#include "learner/run_graph.h"
#include "runtime/config/algorithms.h"
#include "runtime/metrics/record.h"

namespace troupe::learner {
namespace {

int64_t TotalSize(std::span<const std::span<float>> groups) {
  int64_t size = 0;
  for (const std::span<float> group : groups) size += std::ssize(group);
  return size;
}

}  // namespace

Descent::Descent(const AlgorithmSetup& setup, Parts& parts, std::string name,
                 std::vector<std::span<float>> groups, std::vector<std::string_view> statistics)
    : Part(parts),
      config_(setup.config),
      name_(std::move(name)),
      groups_(std::move(groups)),
      statistics_(std::move(statistics)),
      parameter_count_(TotalSize(groups_)),
      optimizer_(config_.optimizer(), parameter_count_, setup.stream),
      gradients_(setup.stream, parameter_count_ + std::ssize(statistics_)),
      squares_(setup.stream, std::ssize(groups_)),
      totals_(setup.stream, std::ssize(statistics_)) {}

absl::Status Descent::Step(Device device, const Minibatch& batch, Collective& collective,
                           Work differentiate, Work finish) {
  const int64_t count = totals_.size();
  float* means = gradients_.data() + parameter_count_;
  rows_ = batch.rows;
  row_statistics_ = room_.Get(device, count * rows_);
  RunGraph(device, differentiate_, [&](Device on) {
    differentiate(on);
    sums_.Columns(on, {row_statistics_, count, rows_, rows_, 1}, batch.share, means);
  });
  // No part of a gradient is applied unless this ends cleanly.
  TROUPE_RETURN_IF_ERROR(collective.AllReduce(std::span(gradients_.data(), gradients_.size())));
  RunGraph(device, apply_, [&](Device on) {
    for (size_t i = 0; i < groups_.size(); ++i)
      sums_.Squares(on, gradients(i), squares_.data() + i);
    optimizer_.Step(on, groups_, gradients_.data(), squares_.data(), nullptr);
    ForEach(on, count, AddStatistics{optimizer_.device_state(), means, totals_.device()});
    finish(on);
  });
  ++steps_;
  return absl::OkStatus();
}

std::span<float> Descent::gradients(size_t group) {
  return {gradients_.data() + TotalSize(std::span(groups_).first(group)), groups_[group].size()};
}

absl::Status Descent::Report(wire::Record& record) const {
  if (steps_ == 0) return absl::OkStatus();
  const AdamState& adam = optimizer_.state();
  if (adam.applied < steps_) {
    record.set_warning(absl::StrCat("the ", name_, "'s gradient was not finite, and was skipped"));
  }
  if (adam.applied == 0) {
    return absl::OutOfRangeError(absl::StrCat(
        record.warning(), " at every step; lower the rewards or optimizer.learning_rate"));
  }
  const auto applied = static_cast<double>(adam.applied);
  for (size_t i = 0; i < statistics_.size(); ++i)
    AddMetric(record, statistics_[i], totals_.host()[i] / applied);
  const std::string prefix = absl::StrCat("optimizer/", name_, "_");
  AddMetric(record, prefix + "grad_norm", adam.norms / applied);
  AddMetric(record, prefix + "learning_rate", adam.learning_rate);
  AddMetric(record, prefix + "skipped_steps", static_cast<double>(steps_ - adam.applied));
  return absl::OkStatus();
}

void Descent::Refresh() {
  optimizer_.Upload();
  differentiate_ = {};
  apply_ = {};
}

void Descent::BeginIteration(Device /*device*/, int64_t version) {
  steps_ = 0;
  std::ranges::fill(totals_.host(), 0);
  totals_.Upload();
  optimizer_.BeginIteration(Remaining(config_, version));
}

void Descent::StartDownload() {
  optimizer_.StartDownload();
  totals_.StartDownload();
}

}  // namespace troupe::learner
