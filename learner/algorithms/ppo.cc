// Proximal policy optimisation. With lag it is the decoupled form: the ratio is clipped against the
// policy at the start of the iteration (the proximal policy), and each sample is weighted by
// proximal / behaviour. At lag 0 the two are the same, and the weight is 1.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "learner/advantages.h"
#include "learner/algorithms/algorithm.h"
#include "learner/algorithms/ppo_kernels.h"
#include "learner/minibatches.h"
#include "learner/optimizer.h"
#include "learner/reward_scaler.h"
#include "learner/sums.h"
#include "models/mlp.h"
#include "runtime/config/budget.h"
#include "runtime/device/graph.h"
#include "runtime/metrics/record.h"

namespace troupe::learner {
namespace {

constexpr std::array<std::string_view, kStatistics> kStatisticNames = {
    "loss/policy", "loss/value", "policy/entropy", "policy/kl", "policy/clip_fraction"};

// The device's `values` where the host can read them after a Synchronize.
std::span<const float> Fetch(Device device, std::span<const float> values,
                             std::vector<float>& copy) {
  if (device.stream == nullptr) return values;
  copy.resize(values.size());
  device.Copy(copy.data(), values.data(), values.size_bytes());
  return copy;
}

// A GPU replays the work. The CPU's networks would gain nothing, and just run it.
void Replay(Device device, Graph& graph, absl::FunctionRef<void(Device)> work) {
  device.stream == nullptr ? work(device) : graph.Run(device, work);
}

class Ppo final : public Algorithm {
 public:
  Ppo(const Config& config, const wire::Spaces& spaces, Stream* stream,
      std::unique_ptr<Policy> policy, MlpSpec critic_spec, std::unique_ptr<Network> critic)
      : config_(config),
        ppo_(config_.algorithm()),
        stream_(stream),
        policy_(std::move(policy)),
        critic_spec_(std::move(critic_spec)),
        critic_(std::move(critic)),
        privileged_(spaces.critic_observation_size() > 0),
        critic_parameters_(stream, critic_spec_.ParameterCount()),
        policy_count_(std::ssize(policy_->parameters())),
        parameter_count_(policy_count_ + critic_spec_.ParameterCount()),
        optimizer_(config.optimizer(), parameter_count_, stream),
        minibatches_(config.seed(), MinibatchCount(config), ppo_.steps_per_env(),
                     config.env().num_envs()),
        iteration_(stream, 1),
        gradients_(stream, parameter_count_ + kStatistics),
        squares_(stream, 4) {
    ResetNormalizers();
  }

  Policy& policy() override { return *policy_; }

  void Initialize() override {
    policy_->Initialize(config_.seed());
    InitializeMlp(critic_spec_, 1, Random(config_.seed(), Purpose::kInitialWeights, 1, 0),
                  critic_parameters_.host());
    optimizer_ = Optimizer(config_.optimizer(), parameter_count_, stream_);
    ResetNormalizers();
    Refresh();
  }

  TensorViews State() override {
    TensorViews views;
    AddMlpViews(critic_spec_, "critic", critic_parameters_.host().data(), views);
    optimizer_.AddViews(views);
    if (reward_scaler_) reward_scaler_->AddViews(views);
    if (critic_normalizer_) critic_normalizer_->AddViews("critic_normalizer", views);
    return views;
  }

  void Refresh() override {
    critic_parameters_.Upload();
    critic_->SetParameters(CriticParameters());
    optimizer_.Upload();
    if (reward_scaler_) reward_scaler_->Refresh();
    if (critic_normalizer_) critic_normalizer_->Refresh();
    graphs_ = {};
  }

  absl::Status Train(Device device, const Trajectories& batch, int64_t version,
                     Collective& collective, wire::Record& record) override {
    const double remaining = 1 - static_cast<double>(version) / ScheduleIterations(config_);
    iteration_.host()[0] = {};
    iteration_.host()[0].clip =
        static_cast<float>(ppo_.clip() * (ppo_.clip_schedule() == "linear" ? remaining : 1));
    iteration_.Upload();
    optimizer_.BeginIteration(remaining);
    // The batch's arrays may move when its size changes.
    if (const std::pair shape(batch.envs, collective.size()); shape != graphs_.shape)
      graphs_ = {.shape = shape};

    Receive(device, batch);
    TROUPE_RETURN_IF_ERROR(ComputeAdvantages(device, batch, collective));
    TROUPE_RETURN_IF_ERROR(StandardiseAdvantages(device, batch.samples(), collective, record));
    CorrectForLag(device, batch.samples());
    TROUPE_RETURN_IF_ERROR(Optimise(device, batch, version, collective));
    TROUPE_RETURN_IF_ERROR(Report(device, collective, record));
    // Last, so that this batch was trained on as the rollouts saw it.
    return UpdateNormalizers(batch, collective);
  }

 private:
  void ResetNormalizers() {
    if (ppo_.normalize_rewards()) reward_scaler_.emplace(config_.env().num_envs(), ppo_.gamma());
    if (privileged_ && config_.model().normalize_observations()) {
      critic_normalizer_.emplace(critic_spec_.inputs(), stream_);
    }
  }

  Normalizer* critic_normalizer() {
    if (!privileged_) return policy_->normalizer();
    return critic_normalizer_ ? &*critic_normalizer_ : nullptr;
  }

  // Puts raw observations on the device, as a network takes them.
  static const float* Inputs(Device device, std::span<const float> observations, int64_t rows,
                             const Normalizer* normalizer, Scratch<float>& room) {
    const float* raw = room.Put(device, observations);
    if (normalizer == nullptr) return raw;
    float* inputs = room.Get(device, std::ssize(observations));
    normalizer->Apply(device, raw, rows, inputs);
    return inputs;
  }

  void Receive(Device device, const Trajectories& batch) {
    const int64_t rows = batch.samples() + batch.envs.size();
    actor_inputs_ =
        Inputs(device, batch.observations, rows, policy_->normalizer(), room_.actor_inputs);
    critic_inputs_ = privileged_ ? Inputs(device, batch.critic_observations, rows,
                                          critic_normalizer(), room_.critic_inputs)
                                 : actor_inputs_;
    actions_ = room_.actions.Put(device, batch.actions);
    proximal_log_probs_ = room_.log_probs.Put(device, batch.log_probs);
  }

  // In parts, since a whole batch can take far longer than the step by which progress is judged.
  static float* ForwardBatch(Device device, Network& network, const MlpSpec& spec,
                             const float* inputs, int64_t rows, Scratch<float>& room) {
    constexpr int64_t kPartRows = 8192;
    float* outputs = room.Get(device, rows * spec.outputs());
    for (int64_t row = 0; row < rows; row += kPartRows) {
      network.Forward(device, inputs + row * spec.inputs(), std::min(kPartRows, rows - row),
                      outputs + row * spec.outputs());
      device.Beat();
    }
    return outputs;
  }

  absl::Status ComputeAdvantages(Device device, const Trajectories& batch, Collective& collective) {
    const int64_t samples = batch.samples();
    values_ = ForwardBatch(device, *critic_, critic_spec_, critic_inputs_,
                           samples + batch.envs.size(), room_.values);

    const int64_t finals = std::ssize(batch.final_samples);
    const float* last =
        Inputs(device, batch.final_observations, finals, critic_normalizer(), room_.final_inputs);
    float* final_values = room_.final_values.Get(device, samples);
    ForEach(device, finals,
            ScatterValues{room_.final_samples.Put(device, batch.final_samples),
                          ForwardBatch(device, *critic_, critic_spec_, last, finals, room_.outputs),
                          final_values});

    const float* rewards = batch.rewards.data();
    if (reward_scaler_) {
      TROUPE_ASSIGN_OR_RETURN(rewards,
                              reward_scaler_->Scale({.pool = device.pool}, batch, collective));
    }
    advantages_ = room_.advantages.Get(device, samples);
    returns_ = room_.returns.Get(device, samples);
    ForEach(device, batch.envs.size(),
            EstimateAdvantages{batch.steps, batch.envs.size(), static_cast<float>(ppo_.gamma()),
                               static_cast<float>(ppo_.gae_lambda()),
                               room_.rewards.Put(device, std::span(rewards, samples)),
                               room_.terminated.Put(device, batch.terminated),
                               room_.truncated.Put(device, batch.truncated), values_, final_values,
                               advantages_, returns_});
    return absl::OkStatus();
  }

  absl::Status StandardiseAdvantages(Device device, int64_t samples, Collective& collective,
                                     wire::Record& record) {
    const auto own_advantages =
        Fetch(device, std::span(advantages_, samples), room_.fetched_advantages);
    const auto own_returns = Fetch(device, std::span(returns_, samples), room_.fetched_returns);
    TROUPE_RETURN_IF_ERROR(device.Synchronize());
    Normalizer advantages(1);
    Normalizer returns(1);
    if (absl::Status status = advantages.Update(own_advantages, collective); !status.ok()) {
      if (!absl::IsOutOfRange(status)) return status;
      return absl::OutOfRangeError(
          "the advantages are not finite; set algorithm.normalize_rewards, or lower the rewards");
    }
    TROUPE_RETURN_IF_ERROR(returns.Update(own_returns, collective));
    if (returns.variance(0) > 0) {
      AddMetric(record, "critic/explained_variance",
                1 - advantages.variance(0) / returns.variance(0));
    }
    if (!ppo_.normalize_advantages()) return absl::OkStatus();
    ForEach(device, samples,
            ShiftAndScale{static_cast<float>(advantages.mean(0)),
                          static_cast<float>(1 / (std::sqrt(advantages.variance(0)) + 1e-8)),
                          advantages_});
    return absl::OkStatus();
  }

  void CorrectForLag(Device device, int64_t samples) {
    // In bfloat16 a rollout's rounding is enough to make it another policy.
    if (config_.train().max_lag() == 0 && !critic_spec_.bfloat16) return;
    const float* outputs = ForwardBatch(device, policy_->actor(), policy_->spec(), actor_inputs_,
                                        samples, room_.outputs);
    float* proximal = room_.proximal_log_probs.Get(device, samples);
    importance_ = room_.importance.Get(device, samples);
    policy_->WithDistribution([&]<typename Distribution>(const Distribution& distribution) {
      ForEach(
          device, samples,
          CorrectLag<Distribution>{distribution, static_cast<float>(ppo_.max_importance_weight()),
                                   outputs, actions_, proximal_log_probs_, proximal, importance_});
    });
    proximal_log_probs_ = proximal;
  }

  absl::Status Optimise(Device device, const Trajectories& batch, int64_t version,
                        Collective& collective) {
    for (int64_t epoch = 0; epoch < ppo_.epochs(); ++epoch) {
      minibatches_.Deal(version * ppo_.epochs() + epoch, batch.envs);
      const int32_t* dealt = room_.dealt.Put(device, minibatches_.samples());
      for (int64_t minibatch = 0; minibatch < minibatches_.count(); ++minibatch) {
        const int64_t rows = std::ssize(minibatches_.Samples(minibatch));
        const int64_t job_rows = minibatches_.JobSize(minibatch);
        const int32_t* samples = std::exchange(dealt, dealt + rows);
        if (device.stream != nullptr) {
          // Minibatches of one size share a graph, and so an address.
          int32_t* fixed = room_.samples.Get(device, batch.samples());
          device.Copy(fixed, samples, rows * sizeof(int32_t));
          samples = fixed;
        }
        Replay(device, graphs_.differentiate[{rows, job_rows}],
               [&](Device on) { Differentiate(on, samples, rows, 1.0F / job_rows); });
        // No part of a gradient is applied unless this ends cleanly.
        TROUPE_RETURN_IF_ERROR(
            collective.AllReduce(std::span(gradients_.data(), gradients_.size())));
        Replay(device, graphs_.apply, [&](Device on) { Apply(on, collective.size()); });
        // Progress is work that is done, so the host may not run far ahead of a GPU.
        constexpr int64_t kMostQueued = 32;
        if ((epoch * minibatches_.count() + minibatch + 1) % kMostQueued == 0) {
          TROUPE_RETURN_IF_ERROR(device.Synchronize());
        }
        device.Beat();
      }
    }
    return absl::OkStatus();
  }

  // Fills gradients_ with this rank's part of the minibatch's means.
  void Differentiate(Device device, const int32_t* samples, int64_t rows, float share) {
    const Tile whole{samples, rows, share, room_.statistics.Get(device, rows * kStatistics)};
    const auto backward = [&](Network& network, const float* inputs, std::span<float> out,
                              auto loss) {
      const auto on_tile = [&](Range tile_rows, const float* outputs, float* d_outputs) {
        auto part = loss;
        part.tile.first = tile_rows.begin;
        part.tile.outputs = outputs;
        part.tile.d_outputs = d_outputs;
        ForEach({.stream = device.stream}, tile_rows.size(), part);
      };
      network.Backward(device, inputs, rows, on_tile, out, nullptr);
    };
    const auto gather = [&](const float* inputs, int64_t width, Scratch<float>& room) {
      float* gathered = room.Get(device, rows * width);
      ForEach(device, rows, GatherRows{width, samples, inputs, gathered});
      return gathered;
    };

    const float* inputs = gather(actor_inputs_, policy_->spec().inputs(), room_.actor_rows);
    const int64_t actor_count = policy_->actor_parameter_count();
    policy_->WithDistribution([&]<typename Distribution>(const Distribution& distribution) {
      const int64_t width = distribution.action_size();
      float* d_log_std = room_.d_log_std.Get(device, rows * width);
      backward(policy_->actor(), inputs, PolicyGradients().first(actor_count),
               PolicyLoss<Distribution>{whole, distribution, iteration_.device(),
                                        static_cast<float>(ppo_.entropy_weight()), actions_,
                                        advantages_, proximal_log_probs_, importance_, d_log_std});
      sums_.Columns(device, {d_log_std, policy_count_ - actor_count, rows, 1, width}, 1,
                    gradients_.data() + actor_count);
    });
    if (privileged_) inputs = gather(critic_inputs_, critic_spec_.inputs(), room_.critic_rows);
    backward(*critic_, inputs, CriticGradients(),
             ValueLoss{whole, static_cast<float>(ppo_.value_clip()),
                       static_cast<float>(ppo_.value_weight()), values_, returns_});
    sums_.Columns(device, {whole.statistics, kStatistics, rows, rows, 1}, share, Statistics());
    SumSquares(device, squares_.data());
  }

  void Apply(Device device, int learners) {
    double* squares = squares_.data();
    if (learners > 1) SumSquares(device, squares += 2);
    optimizer_.Step(device, {policy_->device_parameters(), CriticParameters()}, gradients_.data(),
                    squares, Statistics() + kKl);
    ForEach(
        device, 1,
        TallyStep{optimizer_.device_state(), squares_.data(), Statistics(), iteration_.device()});
    policy_->OnStep();
    critic_->SetParameters(CriticParameters());
  }

  void SumSquares(Device device, double* squares) {
    sums_.Squares(device, PolicyGradients(), squares);
    sums_.Squares(device, CriticGradients(), squares + 1);
  }

  // Brings the host's side of the state up to date.
  absl::Status Report(Device device, Collective& collective, wire::Record& record) {
    policy_->StartDownload();
    critic_parameters_.StartDownload();
    optimizer_.StartDownload();
    iteration_.StartDownload();
    TROUPE_RETURN_IF_ERROR(device.Synchronize());
    const PpoIteration& iteration = iteration_.host()[0];
    const AdamState& adam = optimizer_.state();
    const int64_t skipped = ppo_.epochs() * minibatches_.count() - adam.applied;
    if (skipped > 0) {
      TROUPE_ASSIGN_OR_RETURN(*record.mutable_warning(), Blame(iteration.culprit, collective));
    }
    if (adam.applied == 0)
      return absl::OutOfRangeError(absl::StrCat(record.warning(), " at every step"));
    for (int i = 0; i < kStatistics; ++i)
      AddMetric(record, kStatisticNames[i], iteration.sums[i] / adam.applied);
    AddMetric(record, "optimizer/grad_norm", adam.norms / adam.applied);
    AddMetric(record, "optimizer/learning_rate", adam.learning_rate);
    AddMetric(record, "optimizer/skipped_steps", skipped);
    return absl::OkStatus();
  }

  static absl::StatusOr<std::string> Blame(NonFinite own, Collective& collective) {
    TROUPE_ASSIGN_OR_RETURN(const auto all, Gather<NonFinite>(collective, std::span(&own, 1)));
    for (size_t rank = 0; rank < all.size(); ++rank) {
      if (all[rank] == NonFinite::kNeither) continue;
      return absl::StrCat("the ", all[rank] == NonFinite::kActor ? "actor" : "critic",
                          "'s gradient on learner rank ", rank, " was not finite, and was skipped");
    }
    return "the sum of the learners' gradients overflowed, and was skipped";
  }

  absl::Status UpdateNormalizers(const Trajectories& batch, Collective& collective) {
    if (critic_normalizer_) {
      TROUPE_RETURN_IF_ERROR(critic_normalizer_->Update(
          std::span(batch.critic_observations).first(batch.samples() * critic_spec_.inputs()),
          collective));
    }
    if (policy_->normalizer() == nullptr) return absl::OkStatus();
    return policy_->normalizer()->Update(
        std::span(batch.observations).first(batch.samples() * batch.observation_size), collective);
  }

  // All on the device.
  std::span<float> CriticParameters() {
    return {critic_parameters_.device(), critic_parameters_.host().size()};
  }
  std::span<float> PolicyGradients() { return std::span(gradients_.data(), policy_count_); }
  std::span<float> CriticGradients() { return {gradients_.data() + policy_count_, Statistics()}; }
  float* Statistics() { return gradients_.data() + parameter_count_; }

  const Config config_;
  const AlgorithmConfig& ppo_;
  Stream* const stream_;
  const std::unique_ptr<Policy> policy_;
  const MlpSpec critic_spec_;
  const std::unique_ptr<Network> critic_;
  const bool privileged_;  // The critic has an observation of its own.
  Mirror<float> critic_parameters_;
  const int64_t policy_count_;
  const int64_t parameter_count_;
  Optimizer optimizer_;
  std::optional<RewardScaler> reward_scaler_;
  std::optional<Normalizer> critic_normalizer_;
  Minibatches minibatches_;

  Mirror<PpoIteration> iteration_;
  const Buffer<float> gradients_;  // The policy's, the critic's, then the statistics.
  const Buffer<double> squares_;   // Of the first two on this rank, and then in the job.
  Sums sums_;

  // For one iteration, by sample, on the device.
  const float* actor_inputs_ = nullptr;
  const float* critic_inputs_ = nullptr;
  const float* actions_ = nullptr;
  const float* proximal_log_probs_ = nullptr;
  const float* values_ = nullptr;
  float* advantages_ = nullptr;
  float* returns_ = nullptr;
  float* importance_ = nullptr;

  struct {
    Scratch<float> actor_inputs, critic_inputs, final_inputs, actions, log_probs, rewards;
    Scratch<float> outputs, values, final_values, advantages, returns, proximal_log_probs,
        importance;
    Scratch<float> actor_rows, critic_rows, statistics, d_log_std;
    Scratch<uint8_t> terminated, truncated;
    Scratch<int64_t> final_samples;
    Scratch<int32_t> dealt, samples;
    std::vector<float> fetched_advantages, fetched_returns;
  } room_;

  struct Graphs {
    std::pair<Range, int> shape = {};
    std::map<std::pair<int64_t, int64_t>, Graph> differentiate = {};
    Graph apply = {};
  } graphs_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Algorithm>> MakePpo(const Config& config, const wire::Spaces& spaces,
                                                   Stream* stream) {
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Policy> policy, Policy::Create(config, spaces, stream));
  MlpSpec spec = SpecOf(config.model(), CriticInputs(spaces), 1);
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Network> critic,
                          MakeNetwork(spec, BackendOf(config.model(), stream != nullptr), stream));
  return std::make_unique<Ppo>(config, spaces, stream, std::move(policy), std::move(spec),
                               std::move(critic));
}

}  // namespace troupe::learner
