#include "models/policy.h"

#include <algorithm>
#include <cmath>

#include "models/mlp.h"

namespace troupe {

absl::StatusOr<std::unique_ptr<Policy>> Policy::Create(const ModelConfig& model,
                                                       const wire::Spaces& spaces) {
  MlpSpec spec =
      SpecOf(model, spaces.observation_size(), spaces.action_choices() + spaces.action_low_size());
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Network> actor, MakeNetwork(spec, BackendOf(model)));
  return std::make_unique<Policy>(model, spaces, std::move(spec), std::move(actor));
}

Policy::Policy(const ModelConfig& model, wire::Spaces spaces, MlpSpec spec,
               std::unique_ptr<Network> actor)
    : spaces_(std::move(spaces)),
      spec_(std::move(spec)),
      initial_std_(model.initial_std()),
      actor_(std::move(actor)),
      inverse_std_(spaces_.action_low_size()),
      parameters_(spec_.ParameterCount() + inverse_std_.size()) {
  if (model.normalize_observations()) normalizer_.emplace(spec_.inputs());
}

absl::Status Policy::Load(const wire::Weights& weights) {
  TROUPE_RETURN_IF_ERROR(Verify(weights.tensors(), weights.checksum()));
  TROUPE_RETURN_IF_ERROR(Views().LoadFrom(weights.tensors()));
  if (normalizer_) normalizer_->Refresh();
  Refresh();
  return absl::OkStatus();
}

void Policy::Act(Device device, const float* observations, int64_t rows,
                 const std::optional<ActionNoise>& noise, float* actions, float* log_probs) {
  outputs_.resize(rows * spec_.outputs());
  actor_->Forward(device, Inputs(device, observations, rows, inputs_), rows, outputs_.data());
  WithDistribution([&](const auto& distribution) {
    ForEach(device, rows, [=, outputs = outputs_.data()](int64_t row) {
      const float* output = outputs + row * distribution.outputs;
      float* action = actions + row * distribution.action_size();
      if (noise) {
        Random random(noise->seed, noise->purpose, noise->first_index + row, noise->step);
        distribution.Sample(output, random, action);
      } else {
        distribution.Mode(output, action);
      }
      log_probs[row] = distribution.LogProb(output, action);
    });
  });
}

void Policy::ClipActions(Device device, const float* actions, int64_t rows, float* clipped) const {
  if (spaces_.action_choices() > 0) {
    ForEach(device, rows, [=](int64_t row) { clipped[row] = actions[row]; });
    return;
  }
  ForEach(device, rows,
          [=, width = spec_.outputs(), low = spaces_.action_low().data(),
           high = spaces_.action_high().data()](int64_t row) {
            for (int64_t i = 0; i < width; ++i) {
              clipped[row * width + i] = std::clamp(actions[row * width + i], low[i], high[i]);
            }
          });
}

void Policy::Initialize(uint64_t seed) {
  // A small last layer starts the policy near uniform, whatever it observes.
  InitializeMlp(spec_, 0.01, Random(seed, Purpose::kInitialWeights, 0, 0), parameters_);
  std::ranges::fill(parameters().subspan(actor_parameter_count()),
                    static_cast<float>(std::log(initial_std_)));
  if (normalizer_) normalizer_.emplace(spec_.inputs());
  Refresh();
}

wire::Weights Policy::Export() {
  wire::Weights weights;
  Views().AppendTo(*weights.mutable_tensors());
  weights.set_checksum(Seal(*weights.mutable_tensors()));
  return weights;
}

void Policy::Refresh() {
  const int64_t count = actor_parameter_count();
  actor_->SetParameters(parameters().first(count));
  for (size_t i = 0; i < inverse_std_.size(); ++i) {
    inverse_std_[i] = std::exp(-parameters_[count + i]);
  }
}

const float* Policy::Inputs(Device device, const float* observations, int64_t rows,
                            std::vector<float>& buffer) const {
  if (!normalizer_) return observations;
  buffer.resize(rows * spec_.inputs());
  normalizer_->Apply(device, observations, rows, buffer.data());
  return buffer.data();
}

TensorViews Policy::Views() {
  TensorViews views;
  AddMlpViews(spec_, "actor", parameters_.data(), views);
  if (!inverse_std_.empty()) {
    views.Add("log_std", {std::ssize(inverse_std_)}, &parameters_[actor_parameter_count()]);
  }
  if (normalizer_) normalizer_->AddViews("observation_normalizer", views);
  return views;
}

}  // namespace troupe
