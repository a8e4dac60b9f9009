#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proto/wire.pb.h"
#include "runtime/store/run_status.h"

namespace troupe::controller {

// An evaluation's episodes, which any rollout may report, in any order and more than once.
class Scoreboard {
 public:
  explicit Scoreboard(int64_t episodes)
      : returns_(episodes), lengths_(episodes), missing_(episodes) {}

  // Ignores scores that do not fit.
  void Add(const wire::Scores& scores);

  bool complete() const { return missing_ == 0; }

  // It must be complete, with an episode or more.
  Evaluation Result() const;

 private:
  std::vector<double> returns_;
  std::vector<int64_t> lengths_;  // 0 until the episode is in.
  int64_t missing_;
  std::map<std::string, std::map<int64_t, float>> metrics_;  // By name and episode.
};

}  // namespace troupe::controller
