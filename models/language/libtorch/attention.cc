#include "models/language/libtorch/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <optional>
#include <tuple>

#include "models/language/libtorch/parameters.h"

namespace troupe::language {
namespace {

constexpr int64_t kMaxPaddedKeys = 1 << 15;  // In a batch of several texts.
constexpr int64_t kLongText = 256;

// Lengths in one class differ by a factor of two at most, unless all are short.
int LengthClass(int64_t length) { return std::bit_width(static_cast<uint64_t>(length - 1) | 15); }

// A long text does without a mask, which would grow with its square: it gets queries for the text
// before it too, whose results are dropped.
bool NeedsMask(int64_t before, int64_t own) {
  return before > 0 && own < std::max(before, kLongText);
}

}  // namespace

Packing::Text Packing::Add(std::span<const Token> tokens, Text before) {
  const Text own = {std::ssize(tokens_), std::ssize(tokens)};
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int64_t i = 0; i < own.count; ++i) positions_.push_back(before.count + i);
  if (own.count > 0) entries_.push_back({before, own});
  return own;
}

at::Tensor AttentionMask(const at::Tensor& visible, at::TensorOptions options) {
  return at::zeros(visible.sizes(), options)
      .masked_fill_(visible.logical_not(), -std::numeric_limits<double>::infinity());
}

PackedAttention::PackedAttention(const Packing& packing, at::TensorOptions options) {
  std::map<std::tuple<bool, int, int>, std::vector<Packing::Entry>> classes;
  for (const Packing::Entry& entry : packing.entries_) {
    const int64_t before = entry.before.count;
    const int64_t own = entry.own.count;
    classes[{NeedsMask(before, own), LengthClass(before + own), LengthClass(own)}].push_back(entry);
  }
  for (const auto& [kind, entries] : classes) {
    const size_t most = std::max<int64_t>(1, kMaxPaddedKeys >> std::get<1>(kind));
    for (size_t i = 0; i < entries.size(); i += most) {
      batches_.push_back(
          MakeBatch(std::span(entries).subspan(i, std::min(most, entries.size() - i)), options));
    }
  }
}

PackedAttention::Batch PackedAttention::MakeBatch(std::span<const Packing::Entry> entries,
                                                  at::TensorOptions options) {
  const bool masked = NeedsMask(entries.front().before.count, entries.front().own.count);
  int64_t keys = 0;
  int64_t queries = 0;
  for (const auto& [before, own] : entries) {
    keys = std::max(keys, before.count + own.count);
    queries = masked ? std::max(queries, own.count) : keys;
  }

  std::vector<int64_t> query_rows;
  std::vector<int64_t> key_rows;
  std::vector<int64_t> positions;
  std::vector<int64_t> places;
  std::vector<int64_t> rows;
  for (const Packing::Entry& entry : entries) {
    const int64_t before = entry.before.count;
    const int64_t length = before + entry.own.count;
    // Padding repeats the last token. It comes after every real query, so none of them sees it.
    const auto row = [&](int64_t position) {
      return position < before ? entry.before.first + position
                               : entry.own.first + std::min(position, length - 1) - before;
    };
    for (int64_t i = 0; i < keys; ++i) key_rows.push_back(row(i));
    for (int64_t i = 0; i < queries; ++i) {
      const int64_t position = positions.emplace_back(masked ? before + i : i);
      if (position >= before && position < length) {
        places.push_back(std::ssize(query_rows));
        rows.push_back(row(position));
      }
      query_rows.push_back(row(position));
    }
  }

  const at::Device device = options.device();
  at::Tensor mask;
  if (masked) {
    const at::Tensor last = IndexTensor(positions, device).view({-1, 1, queries, 1});
    mask = AttentionMask(at::arange(keys, last.options()).le(last), options);
  }
  return {std::ssize(entries),           IndexTensor(query_rows, device),
          IndexTensor(key_rows, device), mask,
          IndexTensor(places, device),   IndexTensor(rows, device)};
}

Heads PackedAttention::Gather(const Batch& batch, const Heads& heads) {
  return {heads.queries.index_select(0, batch.query_rows),
          heads.keys.index_select(0, batch.key_rows), heads.values.index_select(0, batch.key_rows)};
}

at::Tensor PackedAttention::Attend(const Batch& batch, const Heads& padded) {
  const int64_t heads = padded.queries.size(1);
  const auto arrange = [&](at::Tensor x) {
    // Not all of CUDA's fused kernels can share heads, and the fallback holds every score.
    if (!x.is_cpu() && x.size(1) != heads) x = x.repeat_interleave(heads / x.size(1), 1);
    return x.unflatten(0, {batch.texts, -1}).transpose(1, 2);
  };
  const at::Tensor keys = arrange(padded.keys);
  const bool masked = batch.mask.defined();
  return at::scaled_dot_product_attention(arrange(padded.queries), keys, arrange(padded.values),
                                          masked ? std::optional(batch.mask) : std::nullopt,
                                          /*dropout_p=*/0, /*is_causal=*/!masked, /*scale=*/{},
                                          /*enable_gqa=*/keys.size(1) != heads)
      .transpose(1, 2)
      .flatten(0, 1);
}

at::Tensor PackedAttention::Forward(const Heads& heads) const {
  at::Tensor result = heads.queries.new_empty(heads.queries.sizes());
  for (const Batch& batch : batches_) {
    result.index_copy_(0, batch.rows,
                       Attend(batch, Gather(batch, heads)).index_select(0, batch.places));
  }
  return result;
}

Heads PackedAttention::Backward(const Heads& heads, const at::Tensor& gradient) const {
  // Many texts may add to a prompt's keys and values, so the sums are in float32.
  const auto zeros = [](const at::Tensor& like) {
    return like.new_zeros(like.sizes(), at::kFloat);
  };
  Heads sums = {zeros(heads.queries), zeros(heads.keys), zeros(heads.values)};
  for (const Batch& batch : batches_) {
    const Heads padded = Gather(batch, heads);
    const at::Tensor seed = gradient.new_zeros(padded.queries.sizes())
                                .index_copy_(0, batch.places, gradient.index_select(0, batch.rows));
    {
      const c10::AutoGradMode record(true);
      for (const at::Tensor& leaf : {padded.queries, padded.keys, padded.values}) {
        leaf.set_requires_grad(true);
      }
      Attend(batch, padded).backward(seed);
    }
    const auto add = [](const at::Tensor& sum, const at::Tensor& rows, const at::Tensor& leaf) {
      sum.flatten(1).index_add_(0, rows, leaf.grad().flatten(1).to(at::kFloat));
    };
    add(sums.queries, batch.query_rows, padded.queries);
    add(sums.keys, batch.key_rows, padded.keys);
    add(sums.values, batch.key_rows, padded.values);
  }
  return sums;
}

}  // namespace troupe::language
