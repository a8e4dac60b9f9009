#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "models/language/model.h"

namespace troupe::language {

// Each is [tokens, heads, head size]. There may be fewer heads of keys and values.
struct Heads {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

// Texts end to end, with no padding. A text may continue an earlier one, which others share.
class Packing {
 public:
  struct Text {
    int64_t first = 0;
    int64_t count = 0;
  };

  // `before` is a text that continues no other.
  Text Add(std::span<const Token> tokens, Text before);

  const std::vector<int64_t>& tokens() const { return tokens_; }
  const std::vector<int64_t>& positions() const { return positions_; }

 private:
  friend class PackedAttention;

  struct Entry {
    Text before;
    Text own;
  };

  std::vector<int64_t> tokens_;
  std::vector<int64_t> positions_;
  std::vector<Entry> entries_;
};

// Causal attention within the texts of a packing. Texts of like lengths go through LibTorch's fused
// attention together.
class PackedAttention {
 public:
  PackedAttention(const Packing& packing, at::TensorOptions options);

  // The result is shaped like the queries.
  at::Tensor Forward(const Heads& heads) const;
  // It runs the forward pass again, which costs less than keeping the padded operands.
  Heads Backward(const Heads& heads, const at::Tensor& gradient) const;

 private:
  struct Batch {
    int64_t texts;
    at::Tensor query_rows;  // The token in each padded place.
    at::Tensor key_rows;
    at::Tensor mask;    // Undefined where a causal one will do.
    at::Tensor places;  // Of the queries that are no padding,
    at::Tensor rows;    // and their tokens.
  };

  static Batch MakeBatch(std::span<const Packing::Entry> entries, at::TensorOptions options);
  static Heads Gather(const Batch& batch, const Heads& heads);
  static at::Tensor Attend(const Batch& batch, const Heads& padded);

  std::vector<Batch> batches_;
};

// An additive mask that is 0 where `visible` is set.
at::Tensor AttentionMask(const at::Tensor& visible, at::TensorOptions options);

}  // namespace troupe::language
