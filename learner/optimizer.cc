#include "learner/optimizer.h"

#include <algorithm>

namespace troupe::learner {

Optimizer::Optimizer(const OptimizerConfig& config, int64_t parameter_count, Stream* stream,
                     Rule rule)
    : config_(config),
      rule_(rule),
      state_(stream, 1),
      first_moments_(stream, parameter_count),
      second_moments_(stream, parameter_count) {
  if (rule == Rule::kRmsProp) config_.set_beta1(0);
  Reset();
}

void Optimizer::Reset() {
  state_.host()[0] = {};
  state_.host()[0].learning_rate = config_.learning_rate();
  std::ranges::fill(first_moments_.host(), 0.0F);
  std::ranges::fill(second_moments_.host(), 0.0F);
}

void Optimizer::BeginIteration(double remaining) {
  AdamState& state = state_.host()[0];
  if (config_.schedule() == "linear") state.learning_rate = config_.learning_rate() * remaining;
  state.applied = 0;
  state.norms = 0;
  state_.Upload();
}

void Optimizer::Step(Device device, std::span<const std::span<float>> parameters,
                     const float* gradients, const double* squares, const float* kl) {
  ForEach(device, 1,
          PlanAdamStep{config_.beta1(), rule_ == Rule::kAdam ? config_.beta2() : 0,
                       config_.max_grad_norm(),
                       config_.schedule() == "adaptive" ? config_.target_kl() : 0, squares,
                       std::ssize(parameters), kl, state_.device()});
  int64_t offset = 0;
  for (const std::span<float> group : parameters) {
    ForEach(device, std::ssize(group),
            AdamStep{{},
                     static_cast<float>(config_.beta1()),
                     static_cast<float>(config_.beta2()),
                     static_cast<float>(config_.epsilon()),
                     state_.device(),
                     gradients + offset,
                     first_moments_.device() + offset,
                     second_moments_.device() + offset,
                     group.data()});
    offset += std::ssize(group);
  }
}

void Optimizer::StartDownload() {
  state_.StartDownload();
  first_moments_.StartDownload();
  second_moments_.StartDownload();
}

void Optimizer::AddViews(const std::string& prefix, TensorViews& views) {
  const std::string name = prefix + (rule_ == Rule::kAdam ? "adam" : "rmsprop");
  views.Add(name + ".learning_rate", {}, &state_.host()[0].learning_rate);
  views.Add(name + ".steps", {}, &state_.host()[0].steps);
  if (rule_ == Rule::kAdam) {
    views.Add(name + ".first_moments", {first_moments_.size()}, first_moments_.host().data());
  }
  views.Add(name + ".second_moments", {second_moments_.size()}, second_moments_.host().data());
}

void Optimizer::Upload() {
  first_moments_.Upload();
  second_moments_.Upload();
}

}  // namespace troupe::learner
