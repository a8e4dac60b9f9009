#include "models/language/libtorch/allocator.h"

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <new>
#include <ranges>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace troupe::language {
namespace {

constexpr size_t kMinMapped = 128 << 10;
constexpr size_t kMaxKept = 256 << 20;
constexpr size_t kMaxKeptBlock = 80 << 20;
constexpr size_t kHugePage = 2 << 20;

// It comes before the data, since oneDNN frees a block by its address alone.
struct alignas(64) Header {
  size_t size;  // With the header.
  void* start;
  size_t mapped;  // Zero for a block from malloc.
};

class Blocks final : public c10::Allocator {
 public:
  static Blocks& Get() {
    static absl::NoDestructor<Blocks> blocks;
    return *blocks;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes == 0 ? nullptr : Take(bytes + sizeof(Header)) + 1;
    return {data, data, Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* data) {
    if (data != nullptr) Get().Give(static_cast<Header*>(data) - 1);
  }

  // Spare room lets the header start on a boundary. Pages that nobody touches cost nothing.
  static Header* New(size_t size) {
    const bool small = size < kMinMapped;
    const size_t alignment = size < kHugePage ? alignof(Header) : kHugePage;
    const size_t room = size + alignment;
    void* start =
        small ? std::malloc(room)
              : mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == nullptr || start == MAP_FAILED) throw std::bad_alloc();
    char* place = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % alignment;
    if (size >= kHugePage) madvise(place, size, MADV_HUGEPAGE);
    return new (place) Header{size, start, small ? 0 : room};
  }

  Header* Take(size_t size) {
    if (size >= kMinMapped && size <= kMaxKeptBlock) {
      // Sizes that are nearly equal share blocks.
      size += -size % (std::bit_floor(size) / 16);
      const absl::MutexLock lock(mutex_);
      const auto found = std::ranges::find(kept_ | std::views::reverse, size, &Header::size);
      if (found.base() != kept_.begin()) {
        Header* block = *found;
        kept_.erase(std::prev(found.base()));
        kept_bytes_ -= size;
        return block;
      }
    }
    return New(size);
  }

  void Give(Header* block) {
    if (block->mapped == 0) {
      std::free(block->start);
    } else if (block->size > kMaxKeptBlock) {
      munmap(block->start, block->mapped);
    } else {
      const absl::MutexLock lock(mutex_);
      kept_.push_back(block);
      kept_bytes_ += block->size;
      for (; kept_bytes_ > kMaxKept; kept_.pop_front()) {
        kept_bytes_ -= kept_.front()->size;
        munmap(kept_.front()->start, kept_.front()->mapped);
      }
    }
  }

  absl::Mutex mutex_;
  std::deque<Header*> kept_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  size_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

void UseMappedBlocks() {
  [[maybe_unused]] static const bool kOnce = (c10::SetCPUAllocator(&Blocks::Get(), 1), true);
}

}  // namespace troupe::language
