#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/wire.pb.h"
#include "runtime/base/status.h"
#include "runtime/data/bulk.h"

// Named arrays, as weights, fragments and checkpoints hold them.
namespace troupe {

using Tensors = google::protobuf::RepeatedPtrField<wire::Tensor>;
using Shape = std::vector<int64_t>;

template <typename T>
constexpr wire::Dtype DtypeOf() {
  if constexpr (std::is_same_v<T, float>) return wire::F32;
  if constexpr (std::is_same_v<T, double>) return wire::F64;
  if constexpr (std::is_same_v<T, int64_t>) return wire::I64;
  if constexpr (std::is_same_v<T, int32_t>) return wire::I32;
  if constexpr (std::is_same_v<T, uint8_t>) return wire::U8;
}

int64_t ElementBytes(wire::Dtype dtype);
uint32_t Crc32c(std::string_view bytes);

// Appends a tensor of zeros and returns its bytes.
std::string& AddTensorBytes(Tensors& tensors, std::string_view name, wire::Dtype dtype,
                            const Shape& shape);

// DataLoss unless it has this type and shape. A first dimension of kAnyLength accepts any length.
inline constexpr int64_t kAnyLength = -1;
absl::Status CheckLayout(const wire::Tensor& tensor, wire::Dtype dtype, const Shape& shape);

// The bytes of the named tensor, if it passes that check.
absl::StatusOr<std::string_view> FindTensorBytes(const Tensors& tensors, std::string_view name,
                                                 wire::Dtype dtype, const Shape& shape);

template <typename T>
std::span<T> AddTensor(Tensors& tensors, std::string_view name, const Shape& shape) {
  std::string& bytes = AddTensorBytes(tensors, name, DtypeOf<T>(), shape);
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <typename T>
absl::StatusOr<std::span<const T>> FindTensor(const Tensors& tensors, std::string_view name,
                                              const Shape& shape) {
  TROUPE_ASSIGN_OR_RETURN(const std::string_view bytes,
                          FindTensorBytes(tensors, name, DtypeOf<T>(), shape));
  return std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T));
}

// Sets each tensor's checksum and returns one over all their names, shapes and contents.
uint32_t Seal(Tensors& tensors);

// DataLoss unless `tensors` are what Seal returned `checksum` for.
absl::Status Verify(const Tensors& tensors, uint32_t checksum);

// Live buffers under the names by which they are saved, so that saving and loading cannot disagree.
class TensorViews {
 public:
  template <typename T>
  void Add(std::string name, Shape shape, T* data) {
    views_.push_back({std::move(name), DtypeOf<T>(), std::move(shape), data});
  }

  void AppendTo(Tensors& tensors) const;

  // Changes nothing unless every view has its tensor.
  absl::Status LoadFrom(const Tensors& tensors) const;

 private:
  struct View {
    std::string name;
    wire::Dtype dtype;
    Shape shape;
    void* data;
  };
  std::vector<View> views_;
};

}  // namespace troupe
