// The functions that libFuzzer calls.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/target.h"

// Puts the seeds into the folder $TROUPE_FUZZ_SEEDS, before libFuzzer reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("TROUPE_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int index = 0;
  for (const std::string& seed : troupe::fuzz::Seeds()) {
    std::ofstream(std::filesystem::path(folder) / ("seed-" + std::to_string(index++))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  troupe::fuzz::Read({reinterpret_cast<const char*>(data), size});
  return 0;
}
