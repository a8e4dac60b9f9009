#include "models/language/libtorch/head.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <utility>

#include "models/language/chunks.h"

namespace troupe::language {

Head::Head(const Transformer& transformer, const TrainingSpec& training, Linear value,
           at::Tensor hidden, const std::vector<int64_t>& targets)
    : transformer_(transformer),
      peers_(transformer.peers()),
      training_(training),
      value_(std::move(value)),
      hidden_(std::move(hidden)),
      targets_(transformer.Locate(IndexTensor(targets, hidden_.device()))),
      // The ranks' chunks must have the same rows, so the widest share decides.
      chunk_rows_(std::max<int64_t>(
          1, (hidden_.is_cpu() ? kCpuChunk : kGpuChunk) /
                 CeilDiv(transformer.architecture().vocabulary, peers_.place().tensor_size))) {}

at::Tensor Head::Chunk(const at::Tensor& tensor, int64_t index) const {
  return tensor.slice(0, index * chunk_rows_, (index + 1) * chunk_rows_);
}

at::Tensor Head::LogProbs(int64_t chunk) const {
  const at::Tensor logits = transformer_.Logits(Chunk(hidden_, chunk), training_.temperature);
  return peers_.split() ? logits.sub_(peers_.LogSumExp(logits)) : logits.log_softmax(1);
}

TokenColumns Head::Measure(Use use) {
  const bool full = use != Use::kReference;
  std::vector<at::Tensor> chosen;
  std::vector<at::Tensor> entropies;
  for (int64_t i = 0; i * chunk_rows_ < hidden_.size(0); ++i) {
    const at::Tensor all = LogProbs(i);
    chosen.push_back(all.gather(1, Chunk(targets_.rows, i).unsqueeze(1)));
    if (full) entropies.push_back(all.exp().mul_(all).sum(1, /*keepdim=*/true).neg_());
    if (use == Use::kTrain && i < kKeptChunks) kept_.push_back(all);
  }

  // Every column comes out of one sum, so the ranks have the same bits whatever they run on.
  std::vector<at::Tensor> terms = {targets_.KeepOwn(at::cat(chosen))};
  if (full) terms.push_back(at::cat(entropies));
  if (full && value_.weight.value.defined()) {
    terms.push_back(hidden_.mul(value_.weight.value).sum(1).add_(value_.bias.value).unsqueeze(1));
    if (!peers_.leads()) terms.back().zero_();
  }
  const at::Tensor sums = peers_.Sum(at::stack(terms));
  if (full) entropies_ = sums[1];
  const auto column = [&](int64_t i) {
    return i < sums.size(0) ? ToHost<float>(sums[i]) : std::vector<float>();
  };
  return {column(0), column(1), column(2)};
}

// With p the softmax of z, d log p[y] / dz is onehot(y) - p, and the entropy H has
// dH / dz = -p (log p + H).
at::Tensor Head::Backward(const TokenColumns& derivatives) {
  const auto column = [&](const std::vector<float>& values) {
    return FloatTensor(values, hidden_.device()).unsqueeze(1);
  };
  const at::Tensor of_chosen = column(derivatives.log_probs).div_(training_.temperature);
  const at::Tensor of_own = targets_.KeepOwn(of_chosen.clone());
  const at::Tensor of_entropy = column(derivatives.entropies).div_(-training_.temperature);
  at::Tensor gradient = hidden_.new_empty(hidden_.sizes(), at::kFloat);
  for (int64_t i = 0; i * chunk_rows_ < hidden_.size(0); ++i) {
    const at::Tensor all = i < std::ssize(kept_) ? std::move(kept_[i]) : LogProbs(i);
    at::Tensor factor = Chunk(of_chosen, i).neg();
    if (training_.entropy_gradient) {
      factor = all.add(Chunk(entropies_, i)).mul_(Chunk(of_entropy, i)).add_(factor);
    }
    all.exp_().mul_(factor).scatter_add_(1, Chunk(targets_.rows, i).unsqueeze(1), Chunk(of_own, i));
    Chunk(gradient, i).copy_(transformer_.LogitsBackward(Chunk(hidden_, i), all));
  }
  peers_.Sum(gradient);
  if (value_.weight.value.defined()) {
    const at::Tensor of_values = column(derivatives.values);
    if (peers_.leads()) {
      value_.weight.gradient.add_(of_values.mul(hidden_).sum(0));
      value_.bias.gradient.add_(of_values.sum(0));
    }
    gradient.addcmul_(of_values, value_.weight.value);
  }
  return gradient;
}

}  // namespace troupe::language
