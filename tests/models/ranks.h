#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/collective/ring.h"
#include "runtime/rpc/address.h"
#include "tests/support/status.h"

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
};

// Gives each of `size` threads its place in a real ring on loopback, yet to be connected.
inline void WithRings(int size, absl::FunctionRef<void(const std::shared_ptr<Collective>&)> body) {
  std::vector<std::unique_ptr<RingListener>> listeners;
  std::vector<std::string> addresses;
  for (int rank = 0; rank < size; ++rank) {
    listeners.push_back(Must(RingListener::Open(std::string(kLoopback))));
    addresses.push_back(listeners.back()->address());
  }
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      body(listeners[rank]->NewRing({.addresses = addresses, .rank = rank, .token = "test"}));
    });
  }
}

inline void OnRanks(int size, absl::FunctionRef<void(Collective&)> body) {
  WithRings(size, [&](const std::shared_ptr<Collective>& ring) {
    ASSERT_OK(ring->Connect());
    body(*ring);
  });
}

}  // namespace troupe
