#include "runtime/process/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <chrono>

namespace troupe {
namespace {

namespace asio = boost::asio;

void Repeat(const std::shared_ptr<asio::steady_timer>& timer, absl::Duration period,
            std::function<void()> callback) {
  timer->expires_after(absl::ToChronoNanoseconds(period));
  timer->async_wait([=, callback = std::move(callback)](boost::system::error_code error) mutable {
    if (error) return;
    callback();
    Repeat(timer, period, std::move(callback));
  });
}

void Watch(const std::shared_ptr<asio::signal_set>& signals, std::function<void(int)> callback) {
  signals->async_wait(
      [=, callback = std::move(callback)](boost::system::error_code error, int signal) mutable {
        if (error) return;
        callback(signal);
        Watch(signals, std::move(callback));
      });
}

}  // namespace

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

struct EventLoop::State {
  asio::io_context io{1};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::Post(std::function<void()> callback) {
  asio::post(state_->io, std::move(callback));
}

void EventLoop::Stop() { state_->io.stop(); }

void EventLoop::Every(absl::Duration period, std::function<void()> callback) {
  Repeat(std::make_shared<asio::steady_timer>(state_->io), period, std::move(callback));
}

void EventLoop::OnSignals(const std::vector<int>& signals, std::function<void(int)> callback) {
  auto set = std::make_shared<asio::signal_set>(state_->io);
  for (const int signal : signals) set->add(signal, asio::signal_set::flags::restart);
  Watch(set, std::move(callback));
}

void EventLoop::Run() {
  const auto guard = asio::make_work_guard(state_->io);
  state_->io.run();
}

struct Worker::State {
  asio::thread_pool thread{1};
};

Worker::Worker() : state_(std::make_unique<State>()) {}
Worker::~Worker() { state_->thread.join(); }

void Worker::Post(std::function<void()> job) { asio::post(state_->thread, std::move(job)); }

}  // namespace troupe
