#include "runtime/data/bulk.h"

#include <sys/mman.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace troupe {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kHugePageBytes = 2 << 20;

}  // namespace

void ShareBytes(std::string_view bytes, std::shared_ptr<const void> owner, wire::Tensor& tensor) {
  if (std::ssize(bytes) < kMinBulkBytes) return tensor.set_data(bytes);
  tensor.set_bulk(absl::MakeCordFromExternal(bytes, [owner = std::move(owner)] {}));
}

absl::Cord DetachBulk(wire::Tensor& tensor) {
  absl::Cord bulk = tensor.bulk();
  tensor.set_bulk_bytes(static_cast<int64_t>(bulk.size()));
  tensor.clear_bulk();
  return bulk;
}

absl::StatusOr<std::span<char>> AttachBulk(wire::Tensor& tensor) {
  const int64_t size = tensor.bulk_bytes();
  const bool huge = size >= kHugePageBytes;
  void* memory = nullptr;
  if (size <= 0 || posix_memalign(&memory, huge ? kHugePageBytes : kCacheLineBytes, size) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is no memory for the ", size, " bytes of tensor ", tensor.name()));
  }
  // Faulting small pages in would take longer than filling them.
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
  const std::span bytes(static_cast<char*>(memory), size);
  tensor.clear_bulk_bytes();
  tensor.set_bulk(
      absl::MakeCordFromExternal({bytes.data(), bytes.size()}, [memory] { std::free(memory); }));
  return bytes;
}

}  // namespace troupe
