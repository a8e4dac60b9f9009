#include "tools/job/memory.h"

#include <algorithm>
#include <string>

#include "models/language/chunks.h"
#include "models/language/split.h"
#include "runtime/config/budget.h"

namespace troupe {
namespace {

using language::Parameter;

constexpr double kFloat = 4;
// LibTorch and the program, and Python with its tokeniser where the rank has one.
constexpr double kProgramBytes = kGibibyte;
// The CUDA context, the buffers of NCCL and cuBLAS, and what the allocator cannot reuse.
constexpr double kGpuRuntimeBytes = 2 * kGibibyte;
// Where data.max_prompt_tokens does not say.
constexpr int64_t kUsualPromptTokens = 1024;

class Estimator {
 public:
  Estimator(const language::Architecture& model, const Config& config, Place place, bool on_gpu)
      : model_(model),
        config_(config),
        place_(place),
        on_gpu_(on_gpu),
        element_(config.model().precision() == "bfloat16" ? 2 : kFloat),
        base_(model.Parameters()) {
    const LoraConfig& lora = config.model().lora();
    if (lora.rank() > 0)
      adapters_ = model.Adapters(lora.rank(), {lora.targets().begin(), lora.targets().end()});
  }

  RankMemory Learner() const {
    const double trained = Stored(lora() ? adapters_ : base_);
    const double master = element_ < kFloat ? kFloat * trained : 0;
    const double moments = 2 * kFloat * trained;
    const bool has_reference = !lora() && config_.algorithm().kl_weight() > 0;
    const double tokens = std::max<double>(Sequence(), config_.train().micro_batch_tokens());
    // The residual stream is in float32 whatever the precision.
    const double saved = config_.model().activation_checkpointing()
                             ? kFloat * model_.hidden
                             : element_ * LayerValues() + (kFloat - element_) * 2 * model_.hidden;
    const double logits = tokens * Vocabulary();
    const double chunk = on_gpu_ ? language::kGpuChunk : language::kCpuChunk;
    RankMemory memory = Parts({
        .gradients = kFloat * trained,
        .optimiser = moments,
        .master = master,
        .reference = has_reference ? element_ * Stored(base_) : 0,
        .gathered = Gathered(),
        // The layer in hand is held with its gradients, mostly in float32.
        .activations = tokens * (saved * model_.layers + 2 * kFloat * LayerValues()),
        // The chunk in hand, with its temporaries, is three more than those that are kept.
        .logits = kFloat *
                  (std::min(language::kKeptChunks * chunk, logits) + 3 * std::min(chunk, logits)),
    });
    // The old snapshot is held until the new one is whole, and one before them may still be saved.
    memory.host = 3 * (master + moments) + (Versions() + 1) * element_ * trained;
    memory.checkpoint = master + moments + (Versions() - 1) * element_ * trained;
    return memory;
  }

  RankMemory Rollout() const {
    const int64_t most = config_.generation().max_sequences();
    const DataConfig& data = config_.data();
    const bool validates =
        config_.eval().episodes() > 0 &&
        (data.validation_size() > 0 || data.has_validation_path() || data.has_validation_split());
    const double sequences = validates ? most : std::min(most, BatchSize(config_));
    const double prefill = std::max<double>(language::kPrefillTokens, Sequence());
    RankMemory memory = Parts({
        .activations = element_ * prefill * 2 * LayerValues(),
        // The logits, their log-softmax and its exponential, and running sums in float64.
        .logits = 5 * kFloat * sequences * Vocabulary(),
        .cache =
            element_ * 2 * KeyValueWidth() * model_.layers * (sequences * Sequence() + prefill),
    });
    memory.host = Versions() * element_ * Stored(lora() ? adapters_ : base_);
    return memory;
  }

 private:
  struct OfRole {
    double gradients = 0;
    double optimiser = 0;
    double master = 0;
    double reference = 0;
    double gathered = 0;
    double activations = 0;
    double logits = 0;
    double cache = 0;
  };

  RankMemory Parts(const OfRole& own) const {
    return {.parts = {{"weights", element_ * Stored(base_)},
                      {"adapters", element_ * Stored(adapters_)},
                      {"master_weights", own.master},
                      {"gradients", own.gradients},
                      {"optimizer", own.optimiser},
                      {"reference", own.reference},
                      {"gathered_layers", own.gathered},
                      {"activations", own.activations},
                      {"logits", own.logits},
                      {"key_value_cache", own.cache},
                      {"gpu_runtime", on_gpu_ ? kGpuRuntimeBytes : 0}}};
  }

  bool lora() const { return !adapters_.empty(); }

  double Stored(const std::vector<Parameter>& parameters) const {
    double count = 0;
    for (const Parameter& each : parameters)
      count += language::StoredBox(model_, place_, each.name, each.shape).size();
    return count;
  }

  // The layer in hand, the one in transit and a copy to reorder it, each with a gradient. The
  // embedding or the head may be larger.
  double Gathered() const {
    if (place_.shard_size == 1) return 0;
    double layer = 0;
    for (const Parameter& each : base_) {
      if (each.name.starts_with(language::LayerName(0, "")))
        layer += language::ComputedBox(model_, place_, each.name, each.shape).size();
    }
    const double largest = std::max(layer, Vocabulary() * model_.hidden);
    return (layer + 2 * largest) * (element_ + (lora() ? 0 : kFloat));
  }

  double Versions() const { return config_.train().max_lag() + 2; }
  double Vocabulary() const { return CeilDiv(model_.vocabulary, place_.tensor_size); }
  double KeyValueWidth() const {
    return language::KeyValueHeads(model_, place_).size() * model_.head_size;
  }

  // What a layer's backward pass needs of one token.
  double LayerValues() const {
    const double queries = language::QueryHeads(model_, place_).size() * model_.head_size;
    return (model_.head_norms ? 3 : 2) * (queries + KeyValueWidth()) +
           2 * (model_.hidden + CeilDiv(model_.intermediate, place_.tensor_size));
  }

  // In tokens, the longest.
  double Sequence() const {
    const int64_t limited = config_.data().max_prompt_tokens();
    const int64_t completion =
        std::max(config_.generation().max_new_tokens(), config_.eval().max_new_tokens());
    return std::min(TighterLimit(config_.model().max_length(), model_.max_positions),
                    (limited > 0 ? limited : kUsualPromptTokens) + completion);
  }

  const language::Architecture& model_;
  const Config& config_;
  const Place place_;
  const bool on_gpu_;
  const double element_;  // The bytes of a weight or an activation.
  const std::vector<Parameter> base_;
  std::vector<Parameter> adapters_;
};

}  // namespace

double RankMemory::total() const {
  double bytes = 0;
  for (const Part& part : parts) bytes += part.bytes;
  return bytes;
}

RankMemory EstimateRank(const language::Architecture& model, const Config& config, wire::Role role,
                        Place place, bool on_gpu) {
  const Estimator estimator(model, config, place, on_gpu);
  RankMemory memory = role == wire::POLICY ? estimator.Learner() : estimator.Rollout();
  memory.host += kProgramBytes + (on_gpu ? 0 : memory.total());
  return memory;
}

}  // namespace troupe
