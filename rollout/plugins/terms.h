#pragma once

#include <memory>
#include <optional>

#include "rollout/managed/world.h"

namespace troupe::plugins {

// The plug-in's term that a table's `func` names. An error stays in the table.
class Term {
 public:
  static constexpr int kAnySize = 0;

  // `size` is how many numbers its manager needs of it.
  Term(const managed::Table& table, int size, managed::World& world);

  int size() const;

  // Has it write `to`. Its outputs start as `from`, or else as 0.
  void Add(managed::Phase phase, const uint8_t* mask, const managed::Columns& to,
           const std::optional<managed::Columns>& from = {}) const;

 private:
  class Instance;

  std::shared_ptr<Instance> instance_;
  managed::World& world_;
};

}  // namespace troupe::plugins
