#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/elu.h>
#include <ATen/ops/from_blob.h>

// c10 and Abseil both define these.
#undef CHECK
#undef DCHECK

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "learner/on_policy/minibatches.h"
#include "runtime/data/fragment.h"
#include "tests/models/fixtures.h"

namespace troupe::learner {

template <typename Values>
at::Tensor ToTensor(const Values& values) {
  std::vector<double> copy(values.begin(), values.end());
  return at::from_blob(copy.data(), {std::ssize(copy)}, at::kDouble).clone();
}

inline std::vector<double> ToVector(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.detach().contiguous();
  return {dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel()};
}

// PPO (Schulman et al. 2017) with GAE (Schulman et al. 2015), the decoupled objective (Hilton et
// al. 2021) and Adam (Kingma and Ba 2014), from their formulas, in double precision with autograd.
// It shares with the product only its first parameters and which samples form a minibatch.
class ReferencePpo {
 public:
  struct Parameter {
    std::string name;
    at::Tensor value, first_moment, second_moment;
  };

  ReferencePpo(Config config, const Table& start)
      : config_(std::move(config)), rate_(config_.optimizer().learning_rate()) {
    const auto add = [&](const std::string& name) {
      const at::Tensor value = ToTensor(start.at(name));
      parameters_.push_back({name, value.clone().requires_grad_(), value * 0, value * 0});
    };
    for (const std::string network : {"actor", "critic"}) {
      for (int layer = 0; layer <= config_.model().hidden_sizes_size(); ++layer) {
        add(absl::StrCat(network, ".", layer, ".kernel"));
        add(absl::StrCat(network, ".", layer, ".bias"));
      }
      if (network == "actor" && start.contains("log_std")) add("log_std");
    }
    running_returns_.resize(config_.env().num_envs());
  }

  // Returns the iteration's metrics.
  std::map<std::string, double> Train(const Trajectories& batch, int64_t version) {
    const AlgorithmConfig& ppo = config_.algorithm();
    const double remaining = 1 - static_cast<double>(version) / config_.train().total_iterations();
    if (config_.optimizer().schedule() == "linear") {
      rate_ = config_.optimizer().learning_rate() * remaining;
    }
    clip_ = ppo.clip() * (ppo.clip_schedule() == "linear" ? remaining : 1);
    const at::Tensor raw = ToTensor(batch.observations).view({-1, batch.observation_size});
    const Samples samples = Prepare(batch, raw);

    const int64_t count = CeilDiv(batch.samples(), ppo.minibatch_size());
    Minibatches minibatches(config_.seed(), count, batch.steps, batch.envs.size());
    std::map<std::string, double> metrics;
    for (int64_t epoch = 0; epoch < ppo.epochs(); ++epoch) {
      minibatches.Deal(version * ppo.epochs() + epoch, batch.envs);
      for (int64_t i = 0; i < count; ++i) {
        auto step = Differentiate(samples, ToTensor(minibatches.Samples(i)).to(at::kLong));
        if (epoch + i > 0) AdaptRate(step["policy/kl"]);
        step["optimizer/grad_norm"] = StepAdam();
        for (const auto& [name, value] : step) metrics[name] += value / (ppo.epochs() * count);
      }
    }
    metrics["optimizer/learning_rate"] = rate_;
    metrics["critic/explained_variance"] =
        1 - ((samples.returns - samples.values).var() / samples.returns.var()).item<double>();
    observations_.push_back(raw.slice(0, 0, batch.samples()));
    return metrics;
  }

  const std::vector<Parameter>& parameters() const { return parameters_; }

  // The limits and rules that have changed a result so far.
  const std::set<std::string>& active() const { return active_; }

 private:
  struct Samples {
    at::Tensor inputs, actions, values, returns, advantages, proximal, importance;
  };

  void NoteIfAny(const std::string& name, const at::Tensor& condition) {
    if (condition.any().item<bool>()) active_.insert(name);
  }

  at::Tensor Find(const std::string& name) const {
    const auto found = std::ranges::find(parameters_, name, &Parameter::name);
    return found == parameters_.end() ? at::Tensor() : found->value;
  }

  at::Tensor Apply(const std::string& network, at::Tensor x) const {
    const int hidden = config_.model().hidden_sizes_size();
    for (int layer = 0; layer <= hidden; ++layer) {
      const std::string name = absl::StrCat(network, ".", layer);
      x = x.matmul(Find(name + ".kernel").view({x.size(1), -1})) + Find(name + ".bias");
      if (layer < hidden) x = config_.model().activation() == "elu" ? at::elu(x) : x.tanh();
    }
    return x;
  }

  std::pair<at::Tensor, at::Tensor> LogProbAndEntropy(const at::Tensor& inputs,
                                                      const at::Tensor& actions) const {
    const at::Tensor outputs = Apply("actor", inputs);
    const at::Tensor log_std = Find("log_std");
    if (!log_std.defined()) {
      const at::Tensor all = outputs.log_softmax(1);
      return {all.gather(1, actions.to(at::kLong)).view(-1), -(all.exp() * all).sum(1)};
    }
    const at::Tensor variance = log_std.exp().square();
    const at::Tensor log_volume = (2 * std::numbers::pi * variance).log();
    return {-0.5 * ((actions - outputs).square() / variance + log_volume).sum(1),
            0.5 * (log_volume + 1).sum()};
  }

  // By the statistics of every earlier batch.
  at::Tensor Normalise(at::Tensor x) {
    if (!config_.model().normalize_observations()) return x;
    if (!observations_.empty()) {
      const at::Tensor centred = at::cat(observations_) - at::cat(observations_).mean(0);
      x = (x - at::cat(observations_).mean(0)) / (centred.square().mean(0) + 1e-8).sqrt();
    }
    NoteIfAny("observation clip", x.abs() > 10);
    return x.clamp(-10, 10);
  }

  // By the deviation of every discounted return so far, this batch's included.
  std::vector<double> Rewards(const Trajectories& batch) {
    if (!config_.algorithm().normalize_rewards()) return ToVector(ToTensor(batch.rewards));
    for (int64_t i = 0; i < batch.samples(); ++i) {
      double& running = running_returns_[i % batch.envs.size()];
      running = config_.algorithm().gamma() * running + batch.rewards[i];
      discounted_returns_.push_back(running);
      if (batch.terminated[i] != 0 || batch.truncated[i] != 0) running = 0;
    }
    const at::Tensor variance = ToTensor(discounted_returns_).var(/*unbiased=*/false);
    const at::Tensor scaled = ToTensor(batch.rewards) / (variance + 1e-8).sqrt();
    NoteIfAny("reward clip", scaled.abs() > 10);
    return ToVector(scaled.clamp(-10, 10));
  }

  // Each is its own forward sum of discounted temporal differences.
  std::vector<double> Advantages(const Trajectories& batch, const std::vector<double>& values) {
    const std::vector<double> rewards = Rewards(batch);
    const std::vector<double> finals = ToVector(
        Apply("critic",
              Normalise(ToTensor(batch.final_observations).view({-1, batch.observation_size}))));
    const auto value_after = [&](int64_t i) {
      if (batch.terminated[i] != 0) return 0.0;
      if (batch.truncated[i] == 0) return values[i + batch.envs.size()];
      return finals[std::ranges::find(batch.final_samples, i) - batch.final_samples.begin()];
    };
    const double gamma = config_.algorithm().gamma();
    std::vector<double> advantages(batch.samples());
    for (int64_t start = 0; start < batch.samples(); ++start) {
      for (int64_t i = start, k = 0; i < batch.samples(); i += batch.envs.size(), ++k) {
        advantages[start] += std::pow(gamma * config_.algorithm().gae_lambda(), k) *
                             (rewards[i] + gamma * value_after(i) - values[i]);
        if (batch.terminated[i] != 0 || batch.truncated[i] != 0) break;
      }
    }
    return advantages;
  }

  Samples Prepare(const Trajectories& batch, const at::Tensor& raw) {
    const at::Tensor inputs = Normalise(raw);
    const at::Tensor values = Apply("critic", inputs).detach().view(-1);
    Samples s;
    s.inputs = inputs.slice(0, 0, batch.samples());
    s.actions = ToTensor(batch.actions).view({batch.samples(), -1});
    s.values = values.slice(0, 0, batch.samples());
    s.advantages = ToTensor(Advantages(batch, ToVector(values)));
    s.returns = s.advantages + s.values;
    if (config_.algorithm().normalize_advantages()) {
      s.advantages = (s.advantages - s.advantages.mean()) / s.advantages.std(/*unbiased=*/false);
    }
    const at::Tensor behaviour = ToTensor(batch.log_probs);
    s.proximal = config_.train().max_lag() == 0
                     ? behaviour
                     : LogProbAndEntropy(s.inputs, s.actions).first.detach();
    const at::Tensor importance = (s.proximal - behaviour).exp();
    const double cap = config_.algorithm().max_importance_weight();
    NoteIfAny("importance", importance < 0.8);
    NoteIfAny("importance cap", importance > cap);
    s.importance = importance.clamp_max(cap);
    return s;
  }

  std::map<std::string, double> Differentiate(const Samples& s, const at::Tensor& rows) {
    const AlgorithmConfig& ppo = config_.algorithm();
    const auto pick = [&](const at::Tensor& column) { return column.index_select(0, rows); };
    const auto [log_prob, entropy] = LogProbAndEntropy(pick(s.inputs), pick(s.actions));
    const at::Tensor ratio = (log_prob - pick(s.proximal)).exp();
    const at::Tensor advantage = pick(s.advantages);
    const at::Tensor surrogate =
        (ratio * advantage).minimum(ratio.clamp(1 - clip_, 1 + clip_) * advantage);
    NoteIfAny("clip above", (ratio > 1 + clip_).logical_and(advantage > 0));
    NoteIfAny("clip below", (ratio < 1 - clip_).logical_and(advantage < 0));
    const at::Tensor policy_loss = -(pick(s.importance) * surrogate).mean();

    const at::Tensor value = Apply("critic", pick(s.inputs)).view(-1);
    at::Tensor errors = (value - pick(s.returns)).square();
    if (const double limit = ppo.value_clip(); limit > 0) {
      const at::Tensor held = pick(s.values) + (value - pick(s.values)).clamp(-limit, limit);
      const at::Tensor held_errors = (held - pick(s.returns)).square();
      NoteIfAny("value clip", held_errors > errors + 1e-3);
      errors = errors.maximum(held_errors);
    }

    for (Parameter& parameter : parameters_) parameter.value.mutable_grad().reset();
    (policy_loss + ppo.value_weight() * errors.mean() - ppo.entropy_weight() * entropy.mean())
        .backward();
    const auto mean = [](const at::Tensor& x) { return x.to(at::kDouble).mean().item<double>(); };
    return {{"loss/policy", mean(policy_loss)},
            {"loss/value", mean(errors)},
            {"policy/entropy", mean(entropy)},
            {"policy/kl", mean(pick(s.importance) * (ratio - 1 - ratio.log()))},
            {"policy/clip_fraction", mean((ratio - 1).abs() > clip_)}};
  }

  void AdaptRate(double kl) {
    if (config_.optimizer().schedule() != "adaptive") return;
    const double before = rate_;
    if (kl > 2 * config_.optimizer().target_kl()) rate_ = std::max(1e-5, rate_ / 1.5);
    if (kl < config_.optimizer().target_kl() / 2) rate_ = std::min(1e-2, rate_ * 1.5);
    if (rate_ != before) active_.insert(rate_ > before ? "rate rise" : "rate fall");
  }

  // Returns the gradient's norm before clipping.
  double StepAdam() {
    const OptimizerConfig& adam = config_.optimizer();
    double squares = 0;
    for (const Parameter& p : parameters_) squares += p.value.grad().square().sum().item<double>();
    const double norm = std::sqrt(squares);
    const bool clipped = adam.max_grad_norm() > 0 && norm > adam.max_grad_norm();
    active_.insert(clipped ? "gradient clip" : "whole gradient");
    ++steps_;
    for (Parameter& p : parameters_) {
      const at::Tensor gradient = p.value.grad() * (clipped ? adam.max_grad_norm() / norm : 1);
      p.first_moment = adam.beta1() * p.first_moment + (1 - adam.beta1()) * gradient;
      p.second_moment = adam.beta2() * p.second_moment + (1 - adam.beta2()) * gradient.square();
      const at::Tensor first = p.first_moment / (1 - std::pow(adam.beta1(), steps_));
      const at::Tensor second = p.second_moment / (1 - std::pow(adam.beta2(), steps_));
      p.value.detach().sub_(rate_ * first / (second.sqrt() + adam.epsilon()));
    }
    return norm;
  }

  const Config config_;
  double rate_;
  double clip_ = 0;
  int64_t steps_ = 0;
  std::vector<Parameter> parameters_;
  std::vector<at::Tensor> observations_;
  std::vector<double> running_returns_;
  std::vector<double> discounted_returns_;
  std::set<std::string> active_;
};

}  // namespace troupe::learner
