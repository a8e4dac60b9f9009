#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <queue>
#include <utility>
#include <vector>

// Virtual time and seeded chance: all that a simulation's course depends on.
namespace troupe::simulation {

using Micros = int64_t;
inline constexpr Micros kMillisecond = 1000;
inline constexpr Micros kSecond = 1000 * kMillisecond;
inline constexpr Micros kForever = 1'000'000 * kSecond;

using Action = std::function<void()>;

// SplitMix64's finaliser, over two words.
constexpr uint64_t Mix(uint64_t a, uint64_t b) {
  uint64_t x = a * 0xD1342543DE82EF95 + b + 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Unlike <random>'s distributions, these draw the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(Mix(seed, 0)) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Mix(key_, ++draws_) % static_cast<uint64_t>(high - low + 1));
  }
  bool Percent(int chance) { return chance > 0 && Between(0, 99) < chance; }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }

 private:
  const uint64_t key_;
  uint64_t draws_ = 0;
};

// One process's threads. What falls due while it is paused runs when it resumes.
class Loop {
 public:
  bool alive() const { return alive_; }
  bool paused() const { return paused_; }

  void Run(Action action) {
    if (!alive_) return;
    if (paused_) return backlog_.push_back(std::move(action));
    action();
  }

  void Pause() { paused_ = true; }
  void Resume() {
    paused_ = false;
    while (alive_ && !paused_ && !backlog_.empty()) {
      const Action action = std::move(backlog_.front());
      backlog_.pop_front();
      action();
    }
  }
  void Stop() { alive_ = false; }

 private:
  bool alive_ = true;
  bool paused_ = false;
  std::deque<Action> backlog_;
};

class Timeline {
 public:
  Micros now() const { return now_; }

  // Actions that fall due together run in the order of these calls. `loop` must outlive the call.
  void After(Micros delay, Action action, Loop* loop = nullptr) {
    if (free_.empty()) {
      free_.push_back(tasks_.size());
      tasks_.emplace_back();
    }
    tasks_[free_.back()] = {std::move(action), loop};
    due_.push({now_ + delay, ++scheduled_, free_.back()});
    free_.pop_back();
  }

  // Runs the next action. If none is due by `limit`, moves to that time and returns false.
  bool Step(Micros limit) {
    if (due_.empty() || due_.top().time > limit) {
      now_ = limit;
      return false;
    }
    const Due next = due_.top();
    due_.pop();
    now_ = next.time;
    Task task = std::move(tasks_[next.task]);
    free_.push_back(next.task);
    task.loop != nullptr ? task.loop->Run(std::move(task.action)) : task.action();
    return true;
  }

 private:
  struct Task {
    Action action;
    Loop* loop = nullptr;
  };
  // Kept apart from its task, so that the heap moves only plain words.
  struct Due {
    Micros time;
    uint64_t order;
    size_t task;

    bool operator<(const Due& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  Micros now_ = 0;
  uint64_t scheduled_ = 0;
  std::priority_queue<Due> due_;
  std::vector<Task> tasks_;
  std::vector<size_t> free_;
};

}  // namespace troupe::simulation
