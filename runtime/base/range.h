#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace troupe {

// The half-open range [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  auto operator<=>(const Range&) const = default;
};

// Part `index` of [0, total) cut into `parts` ranges whose sizes differ by at most one. The larger
// ones come first, so part 0 is empty only if all are.
constexpr Range Share(int64_t total, int64_t parts, int64_t index) {
  const auto start = [&](int64_t i) { return i * (total / parts) + std::min(i, total % parts); };
  return {start(index), start(index + 1)};
}

constexpr Range Intersect(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace troupe
