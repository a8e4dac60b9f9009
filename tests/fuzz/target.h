#pragma once

#include <string>
#include <string_view>
#include <vector>

// What each NAME_target.cc defines. A program links exactly one of them.
namespace troupe::fuzz {

std::string Name();

// Inputs that the reader accepts.
std::vector<std::string> Seeds();

// Returns whether the reader accepted `input`, and crashes if it broke a promise.
bool Read(std::string_view input);

}  // namespace troupe::fuzz
