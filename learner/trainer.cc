#include "learner/trainer.h"

#include <algorithm>
#include <array>

#include "learner/initial_weights.h"
#include "learner/pool.h"
#include "learner/snapshot_broadcast.h"
#include "runtime/base/finite.h"
#include "runtime/config/budget.h"
#include "runtime/metrics/record.h"
#include "runtime/store/checkpoint.h"

namespace troupe::learner {
namespace {

// The recent return fades to the weight of this many episodes.
constexpr double kRecentEpisodes = 20;

absl::Status CheckFinite(const Tensors& tensors) {
  for (const wire::Tensor& tensor : tensors) {
    const std::span floats(reinterpret_cast<const float*>(BytesOf(tensor).data()),
                           BytesOf(tensor).size() / sizeof(float));
    if (tensor.dtype() == wire::F32 && !AllFinite(floats)) {
      return absl::OutOfRangeError(
          absl::StrCat("an update would make ", tensor.name(),
                       " not finite; start a new job with a lower optimizer.learning_rate"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Connected> Trainer::Run(const Connect& connect,
                                       std::shared_ptr<Collective> collective) {
  plan_ = connect.plan;
  collective_ = std::move(collective);
  TROUPE_RETURN_IF_ERROR(collective_->Connect());
  const Stamp held = connect.held.value_or(Stamp{-1, -1});
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Stamp> all, Gather(*collective_, std::span(&held, 1)));
  Connected connected;
  for (const Stamp stamp : all) {
    connected.held.push_back(stamp.epoch < 0 ? std::nullopt : std::optional(stamp));
  }
  return connected;
}

absl::StatusOr<Restored> Trainer::Run(const Restore& restore) {
  if (trainee_ == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(trainee_, TrainsLanguageModel(config_)
                                          ? MakeLanguageTrainee(config_, gpu_ != nullptr, pulse_)
                                          : MakeAgentTrainee(config_, plan_.spaces(), gpu_));
  }
  Tensors tensors;
  if (restore.all_hold_it || collective_->rank() == restore.root) {
    TROUPE_ASSIGN_OR_RETURN(tensors, Origin(restore));
  }
  TROUPE_RETURN_IF_ERROR(collective_->Barrier());  // Another rank may still be downloading.
  if (!restore.all_hold_it) {
    TROUPE_RETURN_IF_ERROR(BroadcastTensors(*collective_, tensors, restore.root));
  }
  TROUPE_ASSIGN_OR_RETURN(Snapshot snapshot,
                          Unflatten(std::move(tensors), plan_.group(), config_.train().max_lag()));
  const int64_t state_bytes = SourceCount(config_) * plan_.spaces().state_bytes();
  if (snapshot.stamp.version > 0 && std::ssize(snapshot.env_state) != state_bytes) {
    return absl::DataLossError("the saved state does not fit the environments");
  }
  TROUPE_RETURN_IF_ERROR(trainee_->Load(*snapshot.weights.back(), snapshot.learning));
  TROUPE_RETURN_IF_ERROR(trainee_->LoadReplay(snapshot.replay));
  TROUPE_RETURN_IF_ERROR(Close(snapshot));
  current_ = std::make_shared<Snapshot>(std::move(snapshot));
  since_current_.Lap();
  return Restored{current_};
}

absl::StatusOr<Trained> Trainer::Run(Device device, const Train& train) {
  auto next = std::make_shared<Snapshot>();
  next->stamp = {plan_.group(), current_->stamp.version + 1};
  next->weights = current_->weights;
  next->totals = current_->totals;
  wire::Record record;
  record.set_iteration(next->stamp.version);

  TROUPE_RETURN_IF_ERROR(Assemble(train, *next));
  TROUPE_RETURN_IF_ERROR(collective_->Barrier());
  const double wait_seconds = since_current_.Seconds();
  TROUPE_RETURN_IF_ERROR(Tally(train, next->totals, record));
  const std::string iteration = absl::StrCat("iteration ", record.iteration());
  TROUPE_RETURN_IF_ERROR(
      Annotate(trainee_->Train(device, current_->stamp.version, *collective_, record), iteration));
  const double learned_at = since_current_.Seconds();
  if (!next->env_state.empty()) {
    TROUPE_RETURN_IF_ERROR(GatherShares(
        *collective_, std::as_writable_bytes(std::span(next->env_state)), SourceCount(config_)));
  }
  TROUPE_RETURN_IF_ERROR(Capture(*next));
  TROUPE_RETURN_IF_ERROR(Annotate(Close(*next), iteration));

  const double seconds = since_current_.Lap();
  next->totals.train_seconds += seconds;
  AddMetric(record, "steps_per_second", static_cast<double>(BatchSize(config_)) / seconds);
  AddMetric(record, "time/wait_seconds", wait_seconds);
  AddMetric(record, "time/learn_seconds", learned_at - wait_seconds);
  AddMetric(record, "time/publish_seconds", seconds - learned_at);
  AddMetric(record, kIterationSecondsMetric, seconds);
  current_ = next;
  return Trained{current_, std::move(record)};
}

absl::StatusOr<Tensors> Trainer::Origin(const Restore& restore) {
  if (restore.held != nullptr) return Flatten(*restore.held);
  if (!restore.checkpoint) {
    TROUPE_RETURN_IF_ERROR(trainee_->Initialize());
    Snapshot first;
    TROUPE_RETURN_IF_ERROR(Capture(first));
    Tensors tensors = Flatten(first);
    if (!config_.train().init_from().empty()) {
      TROUPE_RETURN_IF_ERROR(TakeInitialWeights(store_, tensors));
    }
    return tensors;
  }
  TROUPE_ASSIGN_OR_RETURN(std::optional<Checkpoint> newest,
                          ReadNewestCheckpoint(store_, {.pulse = pulse_}));
  if (!newest || FromWire(newest->manifest.shard.stamp()) < *restore.checkpoint) {
    return absl::DataLossError(
        absl::StrCat(store_.Describe(CheckpointFolder(restore.checkpoint->version)), " is gone"));
  }
  return std::move(newest->tensors);
}

absl::Status Trainer::Assemble(const Train& train, Snapshot& next) {
  const int64_t state_bytes = plan_.spaces().state_bytes();
  next.env_state.resize(SourceCount(config_) * state_bytes);
  trainee_->Begin(FromWire(plan_.envs()));
  for (const Message& message : train.fragments) {
    const wire::Fragment& fragment = message->fragment();
    const Range envs = FromWire(fragment.envs());
    absl::Status status = trainee_->Add(fragment);
    if (status.ok() && std::ssize(fragment.end_state()) != envs.size() * state_bytes) {
      status = absl::DataLossError("its end state has the wrong size");
    }
    if (!status.ok()) {
      // Unavailable, because a new group has the batch collected again.
      return absl::UnavailableError(absl::StrCat("refused a fragment from ",
                                                 FromWire(message->from()).slot.Name(), ": ",
                                                 status.message()));
    }
    std::ranges::copy(fragment.end_state(), &next.env_state[envs.begin * state_bytes]);
  }
  return absl::OkStatus();
}

// The job's episodes, lag and collection time, from every rank's part.
absl::Status Trainer::Tally(const Train& train, Totals& totals, wire::Record& record) {
  struct Part {
    double episodes, returns, lengths, lag, collect_seconds;
  };
  const Trainee::Episodes own = trainee_->episodes();
  Part mine{own.count, own.returns, own.lengths, 0, 0};
  for (const Message& message : train.fragments) {
    const wire::Fragment& fragment = message->fragment();
    mine.lag = std::max<double>(mine.lag, fragment.batch() - fragment.weights_version());
    mine.collect_seconds = std::max(mine.collect_seconds, fragment.collect_seconds());
  }
  TROUPE_ASSIGN_OR_RETURN(const auto parts, Gather<Part>(*collective_, std::span(&mine, 1)));
  Part job{};
  for (const Part& part : parts) {
    job = {job.episodes + part.episodes, job.returns + part.returns, job.lengths + part.lengths,
           std::max(job.lag, part.lag), std::max(job.collect_seconds, part.collect_seconds)};
  }

  AddMetric(record, "episode/count", job.episodes);
  if (job.episodes > 0) {
    AddMetric(record, "episode/return", job.returns / job.episodes);
    AddMetric(record, "episode/length", job.lengths / job.episodes);
    const double kept = std::clamp(kRecentEpisodes - job.episodes, 0.0, totals.recent_episodes);
    totals.recent_returns = kept * totals.recent_return().value_or(0) + job.returns;
    totals.recent_episodes = kept + job.episodes;
  }
  if (const auto recent = totals.recent_return()) AddMetric(record, kRecentReturnMetric, *recent);
  totals.max_lag_seen = std::max(totals.max_lag_seen, static_cast<int64_t>(job.lag));
  AddMetric(record, "lag", job.lag);
  AddMetric(record, "time/collect_seconds", job.collect_seconds);
  if (!train.fragments.empty())
    record.mutable_metrics()->MergeFrom(train.fragments[0]->fragment().timers());
  // Only environments that cannot be saved, which are Python's, have notes to pool.
  if (TrainsLanguageModel(config_) || plan_.spaces().state_bytes() > 0) return absl::OkStatus();
  Tallies tallies;
  std::string warning;
  for (const Message& message : train.fragments) {
    tallies.Add(message->fragment().tallies());
    if (warning.empty()) warning = message->fragment().warning();
  }
  TROUPE_RETURN_IF_ERROR(Pool(*collective_, tallies, warning));
  tallies.AppendMeans(record);
  record.set_warning(warning);
  return absl::OkStatus();
}

// No snapshot is published unless it is finite and every rank has the same.
absl::Status Trainer::Close(Snapshot& next) {
  TROUPE_RETURN_IF_ERROR(CheckFinite(next.weights.back()->tensors()));
  TROUPE_RETURN_IF_ERROR(CheckFinite(next.learning));
  if (collective_->size() == 1) return collective_->Barrier();
  using Checksums = std::array<uint32_t, 3>;
  const Checksums mine = {next.weights.back()->checksum(), Seal(next.learning),
                          Crc32c(next.env_state)};
  TROUPE_ASSIGN_OR_RETURN(const auto all, Gather(*collective_, std::span(&mine, 1)));
  const auto other = std::ranges::find_if(all, [&](const Checksums& c) { return c != mine; });
  if (other == all.end()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("learner rank ", other - all.begin(), " has other weights than this one"));
}

absl::Status Trainer::Capture(Snapshot& next) {
  auto weights = std::make_shared<wire::Weights>();
  TROUPE_RETURN_IF_ERROR(trainee_->Capture(*weights, next.learning));
  next.replay = trainee_->ShareReplay();
  ToWire(next.stamp, weights->mutable_stamp());
  next.weights.push_back(std::move(weights));
  if (std::ssize(next.weights) > config_.train().max_lag() + 1) {
    next.weights.erase(next.weights.begin());
  }
  return absl::OkStatus();
}

}  // namespace troupe::learner
