#include "runtime/config/defaults.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "runtime/config/algorithm_keys.h"
#include "runtime/config/assign.h"
#include "runtime/config/budget.h"
#include "runtime/config/override.h"

namespace troupe::config_internal {

void ApplyDefaults(absl::FunctionRef<bool(const Key&)> is_set, Config& config) {
  const auto offer = [&](const Key& key, std::string_view text) {
    if (is_set(key)) return;
    const absl::StatusOr<Value> value = ReadOverride(key, text);
    CHECK_OK(value.ok() ? Assign(key, *value, config) : value.status()) << key.path;
  };
  if (!TrainsLanguageModel(config)) {
    for (const auto& [path, algorithms, value] : kAlgorithmDefaults) {
      if (algorithms.Has(config.algorithm().name())) offer(*FindKey(path), value);
    }
    return;
  }
  for (const Key* key : AllKeys()) {
    if (key->rule->has_language_default()) offer(*key, key->rule->language_default());
  }
  if (config.algorithm().name() != "grpo") return;
  for (const auto& [variant, key, value] : kVariantDefaults) {
    if (variant == config.algorithm().variant())
      offer(*FindKey(absl::StrCat("algorithm.", key)), value);
  }
}

}  // namespace troupe::config_internal
