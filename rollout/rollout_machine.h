#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/protocol/replica_machine.h"

namespace troupe::rollout {

using WeightsPtr = std::shared_ptr<const wire::Weights>;

// ---- Effects. One runs at a time, and ends with one of the events below. ----

// Steps `envs` through one batch and cuts the result into a fragment for each of `parts`.
struct Collect {
  int64_t batch;
  WeightsPtr weights;
  Range envs;
  std::vector<Range> parts;
  // Set when the environments do not go on from the last Collect; empty to reset them.
  std::optional<std::string> env_state;
  int host_peers;
  // The oldest version that the batch may use, which is the same on every rollout.
  WeightsPtr oldest = nullptr;
};

struct Evaluate {
  WeightsPtr weights;
  Range episodes;
  int host_peers;
};

// ---- A trial's effects, which run beside those. Each Examine ends with an Examined. ----

struct Examine {
  Stamp checkpoint;
};

struct AbortExamine {};

// ---- Events ----

struct Collected {
  // The machine moves the fragments out, which spares a copy.
  std::shared_ptr<std::vector<wire::Fragment>> fragments;
};

struct Evaluated {
  wire::Scores scores;
};

// DataLoss means that the weights or the state arrived damaged. Any other error ends the job.
struct WorkFailed {
  absl::Status status;
};

// A Tick for trials, which have a pulse of their own.
struct Examining {
  int64_t progress;
};

// DataLoss means that the checkpoint could not be read. Any other error ends the job.
struct Examined {
  absl::StatusOr<wire::Scores> scores;
};

using Event = std::variant<Received, LinkClosed, Tick, Interrupt, Collected, Evaluated, WorkFailed,
                           Examining, Examined>;
using Effect =
    std::variant<Send, Disconnect, Exit, Abort, Collect, Evaluate, Examine, AbortExamine>;

// A rollout replica's protocol. It works in rounds: it subscribes to its learners, takes weights
// and environment state from the first, and collects batch k as soon as it holds version k -
// max_lag. It keeps nothing that a learner lacks, so a new round is its whole answer to any change
// or loss. A trial needs only the controller and the run's folder, and so outlasts rounds and
// epochs.
class Machine final : public ReplicaMachine<Effect> {
 public:
  Machine(const Config& config, const ProcessId& self, wire::Report introduction);

  std::vector<Effect> Handle(absl::Time now, const Event& event);

  int64_t held_versions() const { return std::ssize(weights_); }

 private:
  struct Learner {
    ProcessId id;
    std::string address;
    Range envs;
    bool started = false;
    absl::Time heard = AwakeClock::Start();
    bool mid_message = false;
  };
  enum class Work : uint8_t { kNone, kCurrent, kAbandoned };

  void On(const Received& received);
  void On(const LinkClosed& closed);
  void On(const Tick& tick);
  void On(const Interrupt& interrupt);
  void On(const Collected& collected);
  void On(const Evaluated& evaluated);
  void On(const WorkFailed& failed);
  void On(const Examining& examining);
  void On(const Examined& examined);

  void Adopt(const wire::Plan& plan) override;
  void Acknowledge(const wire::Ack& ack) override;
  void Describe(wire::Report& report) const override;

  void OnStart(Learner& learner, const Message& message);
  void OnWeights(const Message& message);
  void OnReceipt(const Learner& learner, const wire::Receipt& receipt);

  void NewRound(absl::Duration delay);
  void Subscribe();
  void StartWork();
  bool FinishWork();
  void StartTrial();
  WeightsPtr WeightsFor(int64_t batch) const;
  bool IsSource(const Learner& learner) const { return &learner == &learners_.front(); }

  const int64_t max_lag_;
  const bool reproducible_;
  const int64_t final_version_;

  std::vector<Learner> learners_;
  int64_t round_ = 0;
  absl::Time next_subscribe_ = absl::InfiniteFuture();
  // The batch with which the latest rounds began, and how many of them collected it in vain.
  int64_t first_batch_ = -1;
  int tries_ = 0;

  // All from the current round.
  std::map<int64_t, WeightsPtr> weights_;
  int64_t newest_version_ = -1;
  int64_t next_batch_ = 0;
  std::optional<std::string> env_state_;

  Work work_ = Work::kNone;
  std::optional<wire::Scores> scores_;

  std::optional<wire::Trial> trial_;  // The one that the controller last asked for.
  Work trial_work_ = Work::kNone;
};

}  // namespace troupe::rollout
