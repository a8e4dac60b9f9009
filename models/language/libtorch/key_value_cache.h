#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "models/language/libtorch/transformer.h"
#include "models/language/split.h"

namespace troupe::language {

// The keys and values of running sequences, which fill its first slots.
class KeyValueCache {
 public:
  KeyValueCache(const Architecture& architecture, Place place, at::TensorOptions options)
      : tensors_(2 * architecture.layers, at::zeros({0, KeyValueHeads(architecture, place).size(),
                                                     0, architecture.head_size},
                                                    options)) {}

  // Makes room for `length` tokens a slot, and keeps the first `used` slots. It adds a margin, up
  // to the `longest` that can be needed.
  void Reserve(int64_t slots, int64_t used, int64_t length, int64_t longest) {
    const int64_t old = tensors_.front().size(2);
    if (length <= old && slots <= tensors_.front().size(0)) return;
    const int64_t room = length <= old ? old : std::min(longest, length + 64 + length / 4);
    for (at::Tensor& tensor : tensors_) {
      // Zeros, since attention multiplies what its mask hides too.
      at::Tensor grown = tensor.new_zeros({slots, tensor.size(1), room, tensor.size(3)});
      grown.slice(0, 0, used).slice(2, 0, old).copy_(tensor.slice(0, 0, used));
      tensor = std::move(grown);
    }
  }

  // Fills slots from `first` on. `rows` says which packed token goes to each place in them.
  void Fill(int64_t first, const std::vector<at::Tensor>& packed, const at::Tensor& rows) {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i]
          .narrow(0, first, rows.size(0))
          .narrow(2, 0, rows.size(1))
          .copy_(
              packed[i].index_select(0, rows.flatten()).unflatten(0, rows.sizes()).transpose(1, 2));
    }
  }

  void Move(const at::Tensor& from, const at::Tensor& to, int64_t length) {
    for (const at::Tensor& tensor : tensors_) {
      const at::Tensor used = tensor.slice(2, 0, length);
      used.index_copy_(0, to, used.index_select(0, from));
    }
  }

  // Stores a token for each slot at `positions`, and attends to the first `length` places.
  at::Tensor Attend(int64_t layer, const Heads& heads, const at::Tensor& positions, int64_t length,
                    const std::optional<at::Tensor>& mask) {
    const int64_t slots = heads.keys.size(0);
    const auto append = [&](const at::Tensor& tensor, const at::Tensor& fresh) {
      const at::Tensor column = fresh.unsqueeze(2);
      return tensor.slice(0, 0, slots)
          .scatter_(2, positions.expand_as(column), column)
          .slice(2, 0, length);
    };
    // The heads that share keys pass as the queries of one head, so that the cache is read once.
    return at::scaled_dot_product_attention(
               heads.queries.view({slots, heads.keys.size(1), -1, heads.keys.size(2)}),
               append(tensors_[2 * layer], heads.keys),
               append(tensors_[2 * layer + 1], heads.values), mask)
        .reshape_as(heads.queries);
  }

 private:
  // Each layer's keys and then its values, as [slots, heads, length, head size].
  std::vector<at::Tensor> tensors_;
};

}  // namespace troupe::language
