#include "rollout/actor.h"

#include <algorithm>

#include "runtime/base/stopwatch.h"

namespace troupe::rollout {
namespace {

constexpr int64_t kEpisodesAtOnce = 1024;

}  // namespace

absl::StatusOr<std::vector<wire::Fragment>> Actor::Run(Device device, const Collect& collect) {
  const Stopwatch stopwatch;
  TROUPE_RETURN_IF_ERROR(Adopt(collect.weights));
  if (collect.env_state) TROUPE_RETURN_IF_ERROR(Restart(device, collect.envs, *collect.env_state));
  Trajectories& out = *trajectories_;
  out.ClearEpisodes();
  environments_->Observe(device, out.observations.data());
  const int64_t first_step = collect.batch * out.steps;
  for (int64_t row = 0; row < out.steps; ++row) {
    const ActionNoise noise{static_cast<uint64_t>(config_.seed()), Purpose::kAction, out.envs.begin,
                            first_step + row};
    TROUPE_RETURN_IF_ERROR(Step(device, *environments_, noise.step, noise, row, out));
  }
  TROUPE_RETURN_IF_ERROR(Annotate(CheckFinite(out, first_step), kind_.id));

  std::vector<wire::Fragment> fragments;
  const int64_t state_bytes = kind_.spaces.state_bytes();
  for (const Range part : collect.parts) {
    wire::Fragment& fragment = fragments.emplace_back();
    fragment.set_batch(collect.batch);
    fragment.set_weights_version(collect.weights->stamp().version());
    PackFragment(out, part, fragment);
    fragment.set_end_state(&environments_->state()[(part.begin - out.envs.begin) * state_bytes],
                           part.size() * state_bytes);
    fragment.set_collect_seconds(stopwatch.Seconds());
  }
  return fragments;
}

absl::StatusOr<wire::Scores> Actor::Run(Device device, const Evaluate& evaluate) {
  TROUPE_RETURN_IF_ERROR(Adopt(evaluate.weights));
  wire::Scores scores;
  ToWire(evaluate.episodes, scores.mutable_episodes());
  const auto [begin, end] = evaluate.episodes;
  for (int64_t first = begin; first < end; first += kEpisodesAtOnce) {
    TROUPE_RETURN_IF_ERROR(
        ScoreEpisodes(device, {first, std::min(end, first + kEpisodesAtOnce)}, scores));
  }
  return scores;
}

absl::Status Actor::Adopt(const WeightsPtr& weights) {
  if (policy_ == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(policy_, Policy::Create(config_.model(), kind_.spaces));
  }
  if (weights != adopted_) TROUPE_RETURN_IF_ERROR(policy_->Load(*weights));
  adopted_ = weights;
  return absl::OkStatus();
}

absl::Status Actor::Restart(Device device, Range envs, const std::string& state) {
  if (!trajectories_ || trajectories_->envs != envs) {
    trajectories_.emplace(kind_.spaces, config_.algorithm().steps_per_env(), envs);
    environments_ = kind_.make({static_cast<uint64_t>(config_.seed()), Purpose::kReset, envs});
  }
  if (state.empty()) {
    environments_->Reset(device);
  } else if (state.size() == environments_->state().size()) {
    std::ranges::copy(std::as_bytes(std::span(state)), environments_->state().begin());
  } else {
    return absl::DataLossError("the environments' state has the wrong size");
  }
  return absl::OkStatus();
}

absl::Status Actor::ScoreEpisodes(Device device, Range episodes, wire::Scores& scores) {
  const auto seed = static_cast<uint64_t>(config_.seed());
  const std::unique_ptr<Environments> environments =
      kind_.make({seed, Purpose::kEvalReset, episodes});
  environments->Reset(device);
  const int first = scores.returns_size();
  scores.mutable_returns()->Resize(first + episodes.size(), 0);
  scores.mutable_lengths()->Resize(first + episodes.size(), 0);
  Trajectories out(kind_.spaces, 1, episodes);
  environments->Observe(device, out.observations.data());
  for (int64_t step = 0, unfinished = episodes.size(); unfinished > 0; ++step) {
    std::optional<ActionNoise> noise;
    if (!config_.eval().deterministic()) noise = {seed, Purpose::kEvalAction, episodes.begin, step};
    out.ClearEpisodes();
    TROUPE_RETURN_IF_ERROR(Step(device, *environments, step, noise, 0, out));
    TROUPE_RETURN_IF_ERROR(Annotate(CheckFinite(out, step), kind_.id + " in evaluation"));
    for (size_t i = 0; i < out.episode_samples.size(); ++i) {
      const int episode = first + static_cast<int>(out.episode_samples[i]);
      if (scores.lengths(episode) > 0) continue;
      scores.set_returns(episode, out.episode_returns[i]);
      scores.set_lengths(episode, static_cast<int64_t>(out.episode_lengths[i]));
      --unfinished;
    }
    const auto next = out.observations.begin() + episodes.size() * out.observation_size;
    std::copy(next, out.observations.end(), out.observations.begin());
  }
  return absl::OkStatus();
}

absl::Status Actor::Step(Device device, Environments& environments, int64_t step,
                         const std::optional<ActionNoise>& noise, int64_t row, Trajectories& out) {
  if (cancelled_) return absl::CancelledError("the work was abandoned");
  const int64_t count = out.envs.size();
  const int64_t width = out.observation_size;
  const int64_t first = row * count;
  clipped_actions_.resize(count * out.action_size);
  final_observations_.resize(count * width);
  episode_returns_.resize(count);
  episode_lengths_.resize(count);

  float* actions = &out.actions[first * out.action_size];
  policy_->Act(device, &out.observations[first * width], count, noise, actions,
               &out.log_probs[first]);
  policy_->ClipActions(device, actions, count, clipped_actions_.data());
  environments.Step(device, step,
                    {.actions = clipped_actions_.data(),
                     .observations = &out.observations[(first + count) * width],
                     .rewards = &out.rewards[first],
                     .terminated = &out.terminated[first],
                     .truncated = &out.truncated[first],
                     .final_observations = final_observations_.data(),
                     .episode_returns = episode_returns_.data(),
                     .episode_lengths = episode_lengths_.data()});
  for (int64_t env = 0; env < count; ++env) {
    const int64_t sample = first + env;
    if ((out.terminated[sample] | out.truncated[sample]) == 0) continue;
    out.episode_samples.push_back(sample);
    out.episode_returns.push_back(episode_returns_[env]);
    out.episode_lengths.push_back(episode_lengths_[env]);
    if (out.truncated[sample] == 0) continue;
    out.final_samples.push_back(sample);
    const float* last = &final_observations_[env * width];
    out.final_observations.insert(out.final_observations.end(), last, last + width);
  }
  device.Beat();
  return absl::OkStatus();
}

}  // namespace troupe::rollout
