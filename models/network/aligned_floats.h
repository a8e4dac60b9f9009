#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>

#include "runtime/base/range.h"

namespace troupe::fused {

// The floats in a cache line, and in the widest vector.
inline constexpr int64_t kLineFloats = 16;

// The stride for rows of `columns` floats: an odd number of cache lines, so that walking down a
// column visits every set of the cache.
constexpr int64_t PaddedStride(int64_t columns) {
  return (CeilDiv(columns, kLineFloats) | 1) * kLineFloats;
}

// An array of floats that starts on a cache line.
class AlignedFloats {
 public:
  AlignedFloats() = default;

  // Its pages take no memory until they are written.
  static AlignedFloats Uninitialized(int64_t size) {
    AlignedFloats floats;
    floats.data_.reset(static_cast<float*>(::operator new(size * sizeof(float), kAlignment)));
    return floats;
  }

  static AlignedFloats Zeros(int64_t size) {
    AlignedFloats floats = Uninitialized(size);
    std::fill_n(floats.data(), size, 0.0F);
    return floats;
  }

  float* data() const { return data_.get(); }
  bool empty() const { return data_ == nullptr; }

 private:
  static constexpr std::align_val_t kAlignment{kLineFloats * sizeof(float)};
  struct Delete {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<float, Delete> data_;
};

}  // namespace troupe::fused
