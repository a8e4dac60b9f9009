#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe::language {

// The linear maps of a layer.
enum Projection : uint8_t { kQuery, kKey, kValue, kOutput, kGate, kUp, kDown, kProjections };

inline constexpr std::array<std::string_view, kProjections> kProjectionNames = {
    "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};

// Hugging Face's name for a part of a layer, such as "model.layers.0.mlp.up_proj".
std::string LayerName(int64_t layer, std::string_view part);
std::string LayerName(int64_t layer, Projection projection);

struct Parameter {
  enum class Start : uint8_t { kZeros, kOnes, kNormal, kUniform };

  int64_t size() const;

  std::string name;
  std::vector<int64_t> shape;
  Start start;
};

// What a model's config.json says.
struct Architecture {
  int64_t vocabulary = 0;
  int64_t max_positions = 0;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  std::array<bool, kProjections> biased = {};
  bool head_norms = false;  // On queries and keys.
  bool tied = false;
  double norm_epsilon = 0;
  double initializer_range = 0;
  std::vector<float> frequencies;  // Of the rotary embedding, in radians a position.

  // Outputs, then inputs.
  std::array<int64_t, 2> Shape(Projection projection) const;
  std::vector<Parameter> Parameters() const;
  // LoRA's, by PEFT's names. No targets means all.
  std::vector<Parameter> Adapters(int64_t rank, const std::vector<std::string>& targets) const;
  int64_t ParameterCount() const;
};

// InvalidArgument, with the cause and the fix, for a model that Troupe cannot compute exactly.
absl::StatusOr<Architecture> ReadArchitecture(const std::string& folder);

}  // namespace troupe::language
