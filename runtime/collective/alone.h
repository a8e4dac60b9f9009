#pragma once

#include "runtime/collective/collective.h"

namespace troupe {

// A group of one, with no socket.
class Alone final : public Collective {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  absl::Status Connect() override { return {}; }
  absl::Status AllReduce(std::span<float> /*values*/) override { return {}; }
  absl::Status AllGather(std::span<std::byte> /*all*/, std::span<const Range> /*parts*/) override {
    return {};
  }
  absl::Status Barrier() override { return {}; }
  void Abort() override {}
  bool aborted() const override { return false; }
};

}  // namespace troupe
