#include "runtime/config/suggest.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace troupe {
namespace {

constexpr size_t kFar = std::numeric_limits<size_t>::max();
constexpr size_t kShortestPrefix = 3;

std::string Fold(std::string_view word) {
  std::string folded = absl::AsciiStrToLower(word);
  std::ranges::replace(folded, '-', '_');
  return folded;
}

// Insertions, deletions, substitutions and swaps of neighbours, each at a cost of one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substitute = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, substitute});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// Words are near if a third of their letters or fewer differ, or if one begins the other.
size_t Distance(std::string_view a, std::string_view b) {
  const std::string_view shorter = a.size() < b.size() ? a : b;
  const std::string_view longer = a.size() < b.size() ? b : a;
  const size_t gap = longer.size() - shorter.size();
  if (shorter.size() >= kShortestPrefix && longer.starts_with(shorter)) return gap;
  const size_t limit = std::max<size_t>(1, longer.size() / 3);
  if (shorter.empty() || gap > limit) return kFar;
  const size_t distance = EditDistance(a, b);
  return distance <= limit ? distance : kFar;
}

}  // namespace

const std::string* NearestWord(std::string_view word, std::span<const std::string> candidates) {
  const std::string folded = Fold(word);
  const std::string* nearest = nullptr;
  size_t least = kFar;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = Distance(folded, Fold(candidate)); distance < least) {
      nearest = &candidate;
      least = distance;
    }
  }
  return nearest;
}

std::string DidYouMean(std::string_view word, std::span<const std::string> candidates) {
  const std::string* nearest = NearestWord(word, candidates);
  return nearest == nullptr ? "" : absl::StrCat(" (did you mean \"", *nearest, "\"?)");
}

}  // namespace troupe
