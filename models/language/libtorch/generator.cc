#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "models/language/chunks.h"
#include "models/language/libtorch/guard.h"
#include "models/language/libtorch/key_value_cache.h"
#include "models/language/libtorch/module.h"
#include "models/language/libtorch/sampler.h"
#include "models/language/libtorch/transformer.h"
#include "models/language/split.h"
#include "runtime/base/random.h"

namespace troupe::language {
namespace {

// One call of Generate.
class Generation {
 public:
  Generation(const Architecture& architecture, const Transformer& transformer,
             at::TensorOptions options, std::span<const Request> requests, const Sampling& sampling)
      : transformer_(transformer),
        options_(options),
        sampling_(sampling),
        requests_(requests),
        cache_(architecture, transformer.peers().place(), options) {
    for (const Request& request : requests) {
      CheckTokens(architecture, request.prompt);
      if (request.max_new_tokens < 1) {
        Fail(absl::StatusCode::kInvalidArgument, "a request leaves no room for a new token");
      }
      unstarted_ += std::ssize(request.seeds);
      longest_ = std::max(longest_, std::ssize(request.prompt) + request.max_new_tokens - 1);
    }
    completions_.resize(unstarted_);
  }

  std::vector<Completion> Run(const std::atomic<bool>& cancelled) && {
    while (unstarted_ > 0 || !waiting_.empty() || !running_.empty()) {
      if (AnyRank(cancelled)) Fail(absl::StatusCode::kCancelled, "generation was cancelled");
      if (room() > 0 && !waiting_.empty()) {
        Admit();
      } else if (room() > 0 && unstarted_ > 0) {
        Prefill();
      } else {
        Decode();
        Retire();
      }
    }
    return std::move(completions_);
  }

 private:
  struct Sequence {
    // Of its latest token, which is not in the cache yet.
    int64_t position() const { return prompt.count + std::ssize(completion->tokens) - 1; }
    bool finished() const {
      return completion->stopped || std::ssize(completion->tokens) == max_new_tokens;
    }

    Completion* completion;
    uint64_t seed;
    int64_t max_new_tokens;
    Packing::Text prompt;  // In its prefill.
  };

  int64_t room() const { return sampling_.max_sequences - std::ssize(running_); }
  at::Tensor Indices(const std::vector<int64_t>& values) const {
    return IndexTensor(values, options_.device());
  }

  bool AnyRank(bool mine) const {
    const Peers& peers = transformer_.peers();
    if (!peers.split()) return mine;
    return std::ranges::max(GatherAll<uint8_t>(peers.tensor(), {mine})) != 0;
  }

  void Reserve(int64_t length) {
    const int64_t left = std::ssize(running_) + std::ssize(waiting_) + unstarted_;
    cache_.Reserve(std::min(left, sampling_.max_sequences), std::ssize(running_), length, longest_);
  }

  // Gives each sequence its next token.
  void Sample(const at::Tensor& hidden, std::span<const Sequence> sequences) {
    const at::Tensor logits =
        transformer_.Logits(hidden, sampling_.temperature == 0 ? 1 : sampling_.temperature);
    std::vector<double> uniforms;
    for (const Sequence& sequence : sequences) {
      const uint64_t position = sequence.completion->tokens.size();
      uniforms.push_back(Random(sequence.seed, Purpose::kAction, 0, position).Uniform());
    }
    const std::vector<Draw> draws = DrawTokens(logits, transformer_.architecture().vocabulary,
                                               uniforms, sampling_, transformer_.peers());
    for (size_t i = 0; i < sequences.size(); ++i) {
      Completion& completion = *sequences[i].completion;
      const Token token = completion.tokens.emplace_back(draws[i].token);
      completion.log_probs.push_back(draws[i].log_prob);
      completion.stopped = std::ranges::count(sampling_.stop_tokens, token) > 0;
    }
  }

  // Computes enough prompts to fill the free slots, and the first token of all their completions.
  void Prefill() {
    Packing packing;
    std::vector<Sequence> sequences;
    std::vector<int64_t> rows;
    for (; !requests_.empty() && std::ssize(sequences) < room(); requests_ = requests_.subspan(1)) {
      const Request& request = requests_.front();
      if (request.seeds.empty()) continue;
      if (!rows.empty() && packing.tokens().size() + request.prompt.size() > kPrefillTokens) break;
      const Packing::Text prompt = packing.Add(request.prompt, {});
      for (const uint64_t seed : request.seeds) {
        Completion* completion = &completions_[completions_.size() - unstarted_--];
        sequences.push_back({completion, seed, request.max_new_tokens, prompt});
        rows.push_back(prompt.first + prompt.count - 1);
      }
    }

    prefilled_.clear();
    const PackedAttention attention(packing, options_);
    const auto attend = [&](int64_t, const Heads& heads) {
      prefilled_.insert(prefilled_.end(), {heads.keys, heads.values});
      return attention.Forward(heads);
    };
    const at::Tensor hidden =
        transformer_.Forward(packing.tokens(), packing.positions(), Indices(rows), attend, nullptr);
    for (int64_t i = 0; i < std::ssize(sequences); i += sampling_.max_sequences) {
      const int64_t count = std::min(sampling_.max_sequences, std::ssize(sequences) - i);
      Sample(hidden.narrow(0, i, count), std::span(sequences).subspan(i, count));
    }
    for (const Sequence& sequence : sequences) {
      if (!sequence.finished()) waiting_.push_back(sequence);
    }
  }

  void Admit() {
    const int64_t count = std::min(room(), std::ssize(waiting_));
    int64_t length = 0;
    for (int64_t i = 0; i < count; ++i) length = std::max(length, waiting_[i].prompt.count);
    Reserve(length + 1);
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < count; ++i) {
      const Packing::Text prompt = waiting_[i].prompt;
      for (int64_t j = 0; j < length; ++j) {
        rows.push_back(prompt.first + std::min(j, prompt.count - 1));
      }
    }
    cache_.Fill(std::ssize(running_), prefilled_, Indices(rows).view({count, length}));
    running_.insert(running_.end(), waiting_.begin(), waiting_.begin() + count);
    waiting_.erase(waiting_.begin(), waiting_.begin() + count);
    if (waiting_.empty()) prefilled_.clear();
  }

  void Decode() {
    std::vector<int64_t> tokens;
    std::vector<int64_t> positions;
    for (const Sequence& sequence : running_) {
      tokens.push_back(sequence.completion->tokens.back());
      positions.push_back(sequence.position());
    }
    const auto [least, most] = std::ranges::minmax(positions);
    const int64_t length = most + 1;
    Reserve(length);
    const at::Tensor last = Indices(positions).view({-1, 1, 1, 1});
    std::optional<at::Tensor> mask;
    if (least != most) mask = AttentionMask(at::arange(length, last.options()).le(last), options_);
    const auto attend = [&](int64_t layer, const Heads& heads) {
      return cache_.Attend(layer, heads, last, length, mask);
    };
    Sample(transformer_.Forward(tokens, positions, {}, attend, nullptr), running_);
  }

  // The last sequences move into the slots of those that have finished.
  void Retire() {
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    int64_t length = 0;
    for (int64_t slot = 0; slot < std::ssize(running_); ++slot) {
      while (!running_.empty() && running_.back().finished()) running_.pop_back();
      if (slot >= std::ssize(running_) || !running_[slot].finished()) continue;
      running_[slot] = running_.back();
      running_.pop_back();
      from.push_back(std::ssize(running_));
      to.push_back(slot);
      length = std::max(length, running_[slot].position());
    }
    if (!from.empty()) cache_.Move(Indices(from), Indices(to), length);
  }

  const Transformer& transformer_;
  const at::TensorOptions options_;
  const Sampling& sampling_;
  std::span<const Request> requests_;  // Those not yet prefilled,
  int64_t unstarted_ = 0;              // and their completions.
  int64_t longest_ = 0;
  std::vector<Completion> completions_;

  std::vector<at::Tensor> prefilled_;  // The latest prefill's keys and values,
  std::deque<Sequence> waiting_;       // and its sequences that have no slot yet.
  std::vector<Sequence> running_;      // By slot.
  KeyValueCache cache_;
};

class LibTorchGenerator final : public Generator {
 public:
  LibTorchGenerator(Architecture architecture, ModelSpec model)
      : architecture_(std::move(architecture)),
        model_(std::move(model)),
        options_(ComputeOptions(model_)),
        base_layout_(Cut(architecture_, model_.place, architecture_.Parameters())),
        layout_(TrainedLayout(architecture_, model_)),
        peers_(model_.place) {
    if (model_.lora_rank > 0) base_ = InitialSet(base_layout_, architecture_, model_, options_);
  }

  void SetThreads(int threads) override { threads_ = threads; }
  void SetPeers(Collective& tensor) override { peers_.Set(&tensor, nullptr); }

  absl::Status Load(const Arrays& weights) override {
    return Guard(threads_, [&] {
      Importer importer(weights);
      const auto arrays = importer.Take(layout_, "");
      importer.CheckAllTaken();
      weights_ = nullptr;  // A GPU may have no room for two.
      weights_ = ImportSet(arrays, layout_, options_);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<std::vector<Completion>> Generate(std::span<const Request> requests,
                                                   const Sampling& sampling,
                                                   const std::atomic<bool>& cancelled) override {
    if (weights_ == nullptr) return absl::FailedPreconditionError("the model has no weights yet");
    if (sampling.max_sequences < 1) {
      return absl::InvalidArgumentError("generation.max_sequences must be at least 1");
    }
    auto result = Guard<absl::StatusOr<std::vector<Completion>>>(threads_, [&] {
      const c10::InferenceMode inference;
      std::vector<Source> sources = {{&layout_, weights_.get()}};
      if (base_ != nullptr) sources.push_back({&base_layout_, base_.get()});
      PassWeights weights(architecture_, peers_, sources, nullptr);
      const Transformer transformer(architecture_, model_, peers_, weights);
      return Generation(architecture_, transformer, options_, requests, sampling).Run(cancelled);
    });
    // The ranks come to these ends together, and so are still in step.
    const absl::Status& status = result.status();
    if (!status.ok() && !absl::IsCancelled(status) && !absl::IsInvalidArgument(status) &&
        !absl::IsOutOfRange(status)) {
      peers_.Abort();
    }
    return result;
  }

 private:
  const Architecture architecture_;
  const ModelSpec model_;
  const at::TensorOptions options_;
  const Layout base_layout_;
  const Layout layout_;
  Peers peers_;
  int threads_ = 0;
  SharedSet base_;  // Only with LoRA.
  SharedSet weights_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Generator>> MakeLibTorchGenerator(const Architecture& architecture,
                                                                 const ModelSpec& model) {
  return Guard<absl::StatusOr<std::unique_ptr<Generator>>>(
      0, [&] { return std::make_unique<LibTorchGenerator>(architecture, model); });
}

}  // namespace troupe::language
