#pragma once

#include <string_view>

// What an errand leaves in its folder on the lead, which then comes home.
namespace troupe::remote {

inline constexpr std::string_view kErrandStatus =
    "errand.status";  // Its exit status, once it ends.
inline constexpr std::string_view kErrandOutput = "errand.out";
inline constexpr std::string_view kErrandLog = "logs/errand.log";
inline constexpr std::string_view kErrandFiles = "errand";  // A folder, for whatever else it makes.

}  // namespace troupe::remote
