#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/base/pulse.h"
#include "runtime/collective/collective.h"

namespace troupe {

struct RingOptions {
  int64_t group = 0;                   // Ranks of different groups refuse each other.
  std::vector<std::string> addresses;  // Of every rank's listener.
  int rank = 0;
  std::string token;
  absl::Duration connect_timeout = absl::Seconds(10);
  absl::Duration operation_timeout = absl::Seconds(60);
  Pulse* pulse = nullptr;  // Optional.
};

// A learner's port for the CPU collective: a TCP ring, authenticated but not encrypted. The port
// outlives its rings, so it is announced once.
class RingListener {
 public:
  // Listens on a port of `host` that the system picks.
  static absl::StatusOr<std::unique_ptr<RingListener>> Open(const std::string& host);

  RingListener(int socket, std::string address) : socket_(socket), address_(std::move(address)) {}
  RingListener(const RingListener&) = delete;
  RingListener& operator=(const RingListener&) = delete;
  ~RingListener();

  const std::string& address() const { return address_; }

  // Returns at once. Destroy a listener's last ring before the next one connects: it may hold on
  // to one of the next one's callers.
  std::unique_ptr<Collective> NewRing(RingOptions options) const;

 private:
  int socket_;
  std::string address_;
};

}  // namespace troupe
