#pragma once

#include <span>
#include <string>
#include <string_view>

namespace troupe {

// The candidate that `word` most likely misspells or abbreviates, or null if none is near. Case is
// ignored, and the first of equally near candidates wins.
const std::string* NearestWord(std::string_view word, std::span<const std::string> candidates);

// ` (did you mean "x"?)` for the nearest candidate, or empty.
std::string DidYouMean(std::string_view word, std::span<const std::string> candidates);

}  // namespace troupe
