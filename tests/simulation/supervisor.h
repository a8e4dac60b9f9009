#pragma once

#include <map>

#include "tests/simulation/process.h"

namespace troupe::simulation {

// A model of tools/job/supervisor.cc, less its budget of restarts: it keeps a process in
// every slot that the controller wants filled, until the job has its summary.
class Supervisor {
 public:
  explicit Supervisor(World& world);

  // Starts the processes of a new job, in any order and within `spread`.
  void StartJob(Micros spread);
  // Starts another process in `slot`, as an engine does that has lost sight of a node.
  void Replace(Slot slot);
  // Leaves `slot` empty from its process's next exit.
  void Abandon(Slot slot) { children_[slot].start_at = kForever; }

  // Null unless that slot's newest process is alive.
  Process* Find(Slot slot) const;
  Loop& loop() { return loop_; }

  // Not every engine reads status.json, so some leave an evicted process to come back.
  bool kills_unresponsive = true;
  // How often a rank that has ended is started again by itself, as by hand, and not with its
  // replica.
  int lone_restart_percent = 0;

 private:
  struct Child {
    Process* process = nullptr;
    Micros start_at = 0;
    int deaths = 0;
  };

  void Supervise();
  void Keep(Slot replica);
  void KillFrozen();
  int Wanted(wire::Role role) const;

  World& world_;
  Loop loop_;
  std::map<Slot, Child> children_;
  Micros last_touch_ = 0;
  Micros untouched_for_ = 0;
};

}  // namespace troupe::simulation
