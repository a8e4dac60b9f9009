#include "runtime/device/device.h"

#include <cstring>

#include "runtime/device/graph.h"

namespace troupe {
namespace {

struct CopyBytes {
  void* to;
  const void* from;
};

void RunCopy(const void* functor, int64_t begin, int64_t end) {
  const auto& copy = *static_cast<const CopyBytes*>(functor);
  std::memcpy(static_cast<char*>(copy.to) + begin, static_cast<const char*>(copy.from) + begin,
              end - begin);
}

}  // namespace

void Device::Launch(const Kernel& kernel) const {
  // Below this many rows, another thread costs more than it saves.
  constexpr int64_t kGrain = 4096;
  if (stream != nullptr) return stream->Launch(kernel);
  if (tape != nullptr) return tape->Add(kernel);
  const int64_t tasks = kernel.plain ? 1 : std::min<int64_t>(threads(), kernel.rows / kGrain);
  if (tasks <= 1) return kernel.run(kernel.functor, 0, kernel.rows);
  pool->Run(tasks, [&](int64_t task, int) {
    const Range rows = Share(kernel.rows, tasks, task);
    kernel.run(kernel.functor, rows.begin, rows.end);
  });
}

void Device::Copy(void* to, const void* from, size_t bytes) const {
  if (bytes == 0 || to == from) return;
  if (stream != nullptr) return stream->Copy(to, from, bytes);
  const CopyBytes copy{to, from};
  Launch({&typeid(copy), &copy, sizeof(copy), static_cast<int64_t>(bytes), true, RunCopy});
}

}  // namespace troupe
