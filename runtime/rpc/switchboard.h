#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "runtime/process/event_loop.h"
#include "runtime/protocol/messages.h"
#include "runtime/rpc/transport.h"

namespace troupe {

// Carries a state machine's messages: it keeps one link for each peer, dials on demand, and learns
// who a caller is from its first message. Use it, and it calls back, on the loop's thread alone.
class Switchboard {
 public:
  struct Handlers {
    std::function<void(Received)> on_message;
    std::function<void(LinkClosed, const absl::Status& cause)> on_closed;
  };

  // Sets the callbacks of `options`. The loop must not run after the switchboard is gone.
  Switchboard(EventLoop& loop, TransportOptions options, Handlers handlers);

  absl::StatusOr<std::string> Listen(const std::string& host) { return transport_->Listen(host); }
  bool HasLink(const ProcessId& peer) const { return links_.contains(peer); }

  void Perform(const Send& send);
  void Perform(const Disconnect& disconnect);

 private:
  void OnMessage(const std::shared_ptr<Link>& link, Message message);
  void OnClosed(const std::shared_ptr<Link>& link, const absl::Status& cause);

  Handlers handlers_;
  std::map<ProcessId, std::shared_ptr<Link>> links_;
  // Every link that has not reported its end, with those that were dropped or replaced.
  std::map<std::shared_ptr<Link>, ProcessId> peers_;
  // Weights go to many peers in a row, and are serialised once.
  Message last_message_;
  Parcel last_parcel_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace troupe
