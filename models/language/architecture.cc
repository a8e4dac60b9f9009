#include "models/language/architecture.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "models/language/json_file.h"

namespace troupe::language {
namespace {

using Start = Parameter::Start;

// They keep every product of sizes within 64 bits.
constexpr int64_t kMaxSize = 1 << 24;
constexpr int64_t kMaxCount = 1 << 12;

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(absl::StrCat(parts...));
}

// A null counts as absent.
const Json* Find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

int64_t Size(const Json& object, const char* key, int64_t limit,
             std::optional<int64_t> fallback = {}) {
  const Json* value = Find(object, key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number_integer() || *value < 1 || *value > limit) {
    Refuse(key, " must be a whole number from 1 to ", limit);
  }
  return value->get<int64_t>();
}

double Positive(const Json& object, const char* key, std::optional<double> fallback = {}) {
  const Json* value = Find(object, key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value <= 0 || *value > 1e30) {
    Refuse(key, " must be a positive number");
  }
  return value->get<double>();
}

bool Flag(const Json& object, const char* key) {
  const Json* value = Find(object, key);
  if (value != nullptr && !value->is_boolean()) Refuse(key, " must be true or false");
  return value != nullptr && value->get<bool>();
}

std::string Text(const Json& object, const char* key, const std::string& fallback) {
  const Json* value = Find(object, key);
  if (value != nullptr && !value->is_string()) Refuse(key, " must be a string");
  return value == nullptr ? fallback : value->get<std::string>();
}

std::string Family(const Json& config) {
  constexpr std::string_view kFix =
      " is not supported. Use a LlamaForCausalLM, Qwen2ForCausalLM or Qwen3ForCausalLM";
  const Json* classes = Find(config, "architectures");
  const std::string named = classes != nullptr && classes->is_array() && !classes->empty()
                                ? classes->front().get<std::string>()
                                : "";
  std::string family = Text(config, "model_type", "");
  if (family.empty()) Refuse("it has no model_type. Name a model in Hugging Face's layout");
  const std::string_view expected = family == "llama"   ? "LlamaForCausalLM"
                                    : family == "qwen2" ? "Qwen2ForCausalLM"
                                    : family == "qwen3" ? "Qwen3ForCausalLM"
                                                        : "";
  if (named.empty() && expected.empty()) Refuse("the architecture ", family, kFix);
  if (!named.empty() && named != expected) {
    Refuse("the architecture ", named, " (", family, ")", kFix);
  }
  return family;
}

void RefuseSlidingWindow(const Json& config, int64_t layers) {
  constexpr std::string_view kFix = " is not supported. Use a model with full attention";
  if (const Json* types = Find(config, "layer_types")) {
    for (const Json& type : *types) {
      if (type != "full_attention") Refuse("the layer type ", DumpJson(type), kFix);
    }
  } else if (Flag(config, "use_sliding_window") && config.value("max_window_layers", 28) < layers &&
             !config.value("sliding_window", Json(4096)).is_null()) {
    Refuse("a sliding window (use_sliding_window)", kFix);
  }
}

void RefuseVariants(const Json& config) {
  if (const Json* quantisation = Find(config, "quantization_config")) {
    Refuse("quantised weights (", Text(*quantisation, "quant_method", "quantization_config"),
           ") are not supported. Use the model that they were made from");
  }
  const std::string activation = Text(config, "hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    Refuse("the activation ", activation, " is not supported. Use a model with silu");
  }
}

// Llama 3 slows the long waves, keeps the short ones, and blends those between.
float Llama3Frequency(float frequency, const Json& rope, int64_t max_positions) {
  const double low = Positive(rope, "low_freq_factor");
  const double high = Positive(rope, "high_freq_factor");
  if (high <= low) Refuse("high_freq_factor must be above low_freq_factor");
  const double turns = Positive(rope, "original_max_position_embeddings", max_positions) *
                       frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return frequency * (kept + (1 - kept) / Positive(rope, "factor"));
}

std::vector<float> Frequencies(const Json& config, const Architecture& model) {
  const Json none = Json::object();
  const Json* found = Find(config, "rope_scaling");
  if (found == nullptr || found->empty()) found = Find(config, "rope_parameters");
  const Json& rope = found == nullptr ? none : *found;
  if (!rope.is_object()) Refuse("rope_scaling and rope_parameters must be objects");
  const std::string type = Text(rope, "rope_type", Text(rope, "type", "default"));
  if (type != "default" && type != "linear" && type != "llama3") {
    Refuse("the rope type ", type, " is not supported. Use a model with default, linear or llama3");
  }
  if (Positive(rope, "partial_rotary_factor", Positive(config, "partial_rotary_factor", 1)) != 1) {
    Refuse("partial_rotary_factor is not supported. Use a model that rotates whole heads");
  }
  const float theta = Positive(rope, "rope_theta", Positive(config, "rope_theta", 10000));
  std::vector<float> frequencies;
  for (int64_t i = 0; i < model.head_size; i += 2) {
    // In float32, as the models were trained.
    float frequency = 1 / std::pow(theta, static_cast<float>(i) / model.head_size);
    if (type == "linear") frequency /= Positive(rope, "factor");
    if (type == "llama3") frequency = Llama3Frequency(frequency, rope, model.max_positions);
    frequencies.push_back(frequency);
  }
  return frequencies;
}

// The defaults are those of transformers.
Architecture Parse(const Json& config) {
  const std::string family = Family(config);
  const bool llama = family == "llama";
  RefuseVariants(config);

  Architecture model;
  model.vocabulary = Size(config, "vocab_size", kMaxSize);
  model.max_positions = Size(config, "max_position_embeddings", 1 << 30, llama ? 2048 : 32768);
  model.layers = Size(config, "num_hidden_layers", kMaxCount);
  model.hidden = Size(config, "hidden_size", kMaxSize >> 4);
  model.intermediate = Size(config, "intermediate_size", kMaxSize);
  model.heads = Size(config, "num_attention_heads", kMaxCount);
  model.key_value_heads = Size(config, "num_key_value_heads", kMaxCount,
                               llama || config.contains("num_key_value_heads") ? model.heads : 32);
  model.head_norms = family == "qwen3";
  model.head_size =
      Size(config, "head_dim", kMaxCount, model.head_norms ? 128 : model.hidden / model.heads);
  if (model.heads % model.key_value_heads != 0) {
    Refuse("num_attention_heads must be a multiple of num_key_value_heads");
  }
  if (model.head_size == 0 || model.head_size % 2 != 0) {
    Refuse("a head has size ", model.head_size, ". Set head_dim to an even number");
  }
  if (!llama) RefuseSlidingWindow(config, model.layers);

  const bool qwen2 = family == "qwen2";
  const bool attention = Flag(config, "attention_bias");
  const bool inputs = qwen2 || attention;
  const bool mlp = llama && Flag(config, "mlp_bias");
  model.biased = {inputs, inputs, inputs, attention && !qwen2, mlp, mlp, mlp};
  model.tied = Flag(config, "tie_word_embeddings");
  model.norm_epsilon = Positive(config, "rms_norm_eps", 1e-6);
  model.initializer_range = Positive(config, "initializer_range", 0.02);
  model.frequencies = Frequencies(config, model);
  return model;
}

}  // namespace

std::string LayerName(int64_t layer, std::string_view part) {
  return absl::StrCat("model.layers.", layer, ".", part);
}

std::string LayerName(int64_t layer, Projection projection) {
  return LayerName(layer, absl::StrCat(projection < kGate ? "self_attn." : "mlp.",
                                       kProjectionNames[projection]));
}

int64_t Parameter::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::array<int64_t, 2> Architecture::Shape(Projection projection) const {
  switch (projection) {
    case kQuery:
      return {heads * head_size, hidden};
    case kKey:
    case kValue:
      return {key_value_heads * head_size, hidden};
    case kOutput:
      return {hidden, heads * head_size};
    case kDown:
      return {hidden, intermediate};
    default:
      return {intermediate, hidden};
  }
}

std::vector<Parameter> Architecture::Parameters() const {
  std::vector<Parameter> all = {
      {"model.embed_tokens.weight", {vocabulary, hidden}, Start::kNormal}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto norm = [&](std::string_view part, int64_t size) {
      all.push_back({LayerName(layer, part) + ".weight", {size}, Start::kOnes});
    };
    norm("input_layernorm", hidden);
    norm("post_attention_layernorm", hidden);
    if (head_norms) {
      norm("self_attn.q_norm", head_size);
      norm("self_attn.k_norm", head_size);
    }
    for (int i = 0; i < kProjections; ++i) {
      const std::string name = LayerName(layer, static_cast<Projection>(i));
      const auto [outputs, inputs] = Shape(static_cast<Projection>(i));
      all.push_back({name + ".weight", {outputs, inputs}, Start::kNormal});
      if (biased[i]) all.push_back({name + ".bias", {outputs}, Start::kZeros});
    }
  }
  all.push_back({"model.norm.weight", {hidden}, Start::kOnes});
  if (!tied) all.push_back({"lm_head.weight", {vocabulary, hidden}, Start::kNormal});
  return all;
}

std::vector<Parameter> Architecture::Adapters(int64_t rank,
                                              const std::vector<std::string>& targets) const {
  std::vector<Parameter> all;
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (int i = 0; i < kProjections; ++i) {
      if (!targets.empty() && std::ranges::count(targets, kProjectionNames[i]) == 0) continue;
      const std::string name = LayerName(layer, static_cast<Projection>(i));
      const auto [outputs, inputs] = Shape(static_cast<Projection>(i));
      all.push_back({name + ".lora_A.weight", {rank, inputs}, Start::kUniform});
      all.push_back({name + ".lora_B.weight", {outputs, rank}, Start::kZeros});
    }
  }
  return all;
}

int64_t Architecture::ParameterCount() const {
  int64_t count = 0;
  for (const Parameter& parameter : Parameters()) count += parameter.size();
  return count;
}

absl::StatusOr<Architecture> ReadArchitecture(const std::string& folder) {
  return ReadJsonFile(folder + "/config.json", Parse);
}

}  // namespace troupe::language
