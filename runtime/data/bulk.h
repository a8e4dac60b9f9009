#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "proto/wire.pb.h"

// Tensors that share their bytes rather than own them, so that a model's weights can be kept, sent
// and saved without a copy.
namespace troupe {

// Below this, a copy costs less than sharing.
inline constexpr int64_t kMinBulkBytes = 16 << 10;

// A tensor's bytes, wherever it has them.
inline std::string_view BytesOf(const wire::Tensor& tensor) {
  return tensor.bulk().empty() ? tensor.data() : tensor.bulk().TryFlat().value_or("");
}

// Gives `tensor` these bytes, which must not change while `owner` lives.
void ShareBytes(std::string_view bytes, std::shared_ptr<const void> owner, wire::Tensor& tensor);

// Takes a tensor's bulk out and leaves its size, so that the rest can be serialised.
absl::Cord DetachBulk(wire::Tensor& tensor);

// Gives such a tensor new memory, which the caller fills before anyone else sees it.
absl::StatusOr<std::span<char>> AttachBulk(wire::Tensor& tensor);

}  // namespace troupe
