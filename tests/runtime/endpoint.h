#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "runtime/protocol/messages.h"
#include "runtime/rpc/transport.h"
#include "tests/support/status.h"

namespace troupe {

// Hands values from callbacks to the test's thread.
template <typename T>
class Mailbox {
 public:
  void Put(T value) {
    const std::scoped_lock lock(mutex_);
    values_.push_back(std::move(value));
    filled_.notify_all();
  }

  T Take() {
    std::unique_lock lock(mutex_);
    CHECK(filled_.wait_for(lock, std::chrono::minutes(1), [this] { return !values_.empty(); }))
        << "what the test waits for never came";
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  size_t size() const {
    const std::scoped_lock lock(mutex_);
    return values_.size();
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> values_;  // Guarded by mutex_.
};

// The options of every process in one job.
inline TransportOptions JobOptions() {
  static const Credentials credentials = NewCredentials();
  TransportOptions options;
  options.credentials = credentials;
  return options;
}

// A message that is told from others by its epoch, padded with bytes that show any reordering.
inline Message Numbered(int64_t number, size_t padding = 0, const ProcessId& from = kController) {
  const auto envelope = NewEnvelope(from, number);
  std::string& bytes = *envelope->mutable_fragment()->mutable_end_state();
  bytes.resize(padding);
  for (size_t i = 0; i < padding; ++i) bytes[i] = static_cast<char>(i % 251);
  return envelope;
}

inline Bytes Serialized(const Message& message) {
  return std::make_shared<const std::string>(message->SerializeAsString());
}

// A Transport that keeps what its callbacks are given.
struct Endpoint {
  struct Arrival {
    std::shared_ptr<Link> link;
    Message message;
  };

  // The on_message of `options`, if any, runs after each message is kept.
  explicit Endpoint(TransportOptions options = JobOptions()) {
    options.on_message = [this, then = options.on_message](const auto& link, const Message& got) {
      arrivals.Put({link, got});
      if (then) then(link, got);
    };
    options.on_closed = [this](const auto&, const absl::Status& cause) { closures.Put(cause); };
    transport = Transport::Create(std::move(options));
  }

  std::string Listen(std::string_view host = kLoopback) const {
    return Must(transport->Listen(std::string(host)));
  }

  Mailbox<Arrival> arrivals;
  Mailbox<absl::Status> closures;
  std::unique_ptr<Transport> transport;
};

}  // namespace troupe
