// A program of its own, because it replaces the global allocator.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#include "tests/models/network/problem.h"

namespace {

std::atomic<int64_t> allocations = 0;

[[maybe_unused]] void* Allocate(size_t size, size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) std::abort();
  return memory;
}

}  // namespace

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TROUPE_SANITIZER_ALLOCATES
#endif

#ifndef TROUPE_SANITIZER_ALLOCATES
// The standard library's other forms call these, and its deletes call free.
// NOLINTBEGIN(misc-new-delete-overloads)
void* operator new(size_t size) { return Allocate(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return Allocate(size, std::max(static_cast<size_t>(alignment), sizeof(void*)));
}
// NOLINTEND(misc-new-delete-overloads)
#endif

namespace troupe {
namespace {

TEST(AllocationTest, AWarmStepAllocatesNothingWhateverItsRows) {
#ifdef TROUPE_SANITIZER_ALLOCATES
  GTEST_SKIP() << "the sanitizer owns the allocator";
#endif
  ThreadPool pool(3);
  for (const MlpSpec& spec : {MlpSpec{{4, 64, 64, 2}}, MlpSpec{{40, 200, 100, 20}}}) {
    const Problem problem = MakeProblem(spec, 5000, 1);
    Solution results = Solve(Backend::kFused, problem);
    const auto network = Must(MakeNetwork(spec, Backend::kFused));
    const auto loss = [&](Range rows, const float* outputs, float* output_gradients) {
      std::copy_n(outputs, rows.size() * spec.outputs(), output_gradients);
    };
    const auto step_allocations = [&](int64_t rows) {
      const int64_t before = allocations;
      network->SetParameters(problem.parameters);
      network->Forward({&pool}, problem.inputs.data(), rows, results.outputs.data());
      network->Backward({&pool}, problem.inputs.data(), rows, loss, results.gradients,
                        results.input_gradients.data());
      return allocations - before;
    };
    EXPECT_GT(step_allocations(1), 0);
    for (const int64_t rows : {1, 0, 256, 5000}) EXPECT_EQ(step_allocations(rows), 0) << rows;
  }
}

}  // namespace
}  // namespace troupe
