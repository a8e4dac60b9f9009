#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "learner/learner_machine.h"
#include "learner/trainee.h"
#include "runtime/base/stopwatch.h"
#include "runtime/store/store.h"

namespace troupe::learner {

// A policy replica's compute: it carries out the machine's effects around a Trainee. Use it from
// one thread. After an error, start again with Connect.
class Trainer {
 public:
  Trainer(const Config& config, const Store& store, Stream* gpu = nullptr, Pulse* pulse = nullptr)
      : config_(config), store_(store), gpu_(gpu), pulse_(pulse) {}

  absl::StatusOr<Connected> Run(const Connect& connect, std::shared_ptr<Collective> collective);
  absl::StatusOr<Restored> Run(const Restore& restore);
  absl::StatusOr<Trained> Run(Device device, const Train& train);

 private:
  absl::StatusOr<Tensors> Origin(const Restore& restore);
  absl::Status Assemble(const Train& train, Snapshot& next);
  absl::Status Tally(const Train& train, Totals& totals, wire::Record& record);
  absl::Status Close(Snapshot& next);
  absl::Status Capture(Snapshot& next);

  const Config& config_;
  const Store& store_;
  Stream* const gpu_;
  Pulse* const pulse_;

  wire::Plan plan_;
  std::shared_ptr<Collective> collective_;
  std::unique_ptr<Trainee> trainee_;
  SnapshotPtr current_;
  Stopwatch since_current_;
};

}  // namespace troupe::learner
