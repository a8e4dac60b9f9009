#pragma once

#include <filesystem>
#include <string_view>

#include "tools/job/job.h"

namespace troupe {

// Says on stderr what will run on which devices, and points the link `latest` at it.
void Announce(const Job& job, std::string_view devices, const std::filesystem::path& run);

}  // namespace troupe
