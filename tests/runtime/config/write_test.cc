#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <limits>
#include <random>
#include <sstream>
#include <string>
#include <string_view>

#include "runtime/config/config.h"
#include "runtime/config/schema.h"
#include "tests/support/status.h"

namespace troupe {
namespace {

using config_internal::Field;
using config_internal::Key;
using ::testing::HasSubstr;
using ::testing::StartsWith;

LoadedConfig Load(std::string_view text) { return Must(LoadConfig("job.toml", text)); }

class RandomConfigs {
 public:
  explicit RandomConfigs(uint64_t seed) : random_(seed) {}

  Config Next() {
    const bool language = Below(2) == 0;
    Config config = Load(language ? "model.name_or_path = 'm'" : "").config;
    config.mutable_data()->set_epochs(0);
    for (const Key* key : config_internal::AllKeys()) {
      const bool free = !key->is_table && !key->rule->has_free_form() &&
                        key->path != "model.name_or_path" && key->path != "algorithm.name";
      if (free && key->AppliesTo(config) && Below(2) == 0) Change(*key, config);
    }
    // Steers clear of the impossible combinations.
    config.mutable_algorithm()->set_name(language ? "grpo" : "ppo");
    config.mutable_optimizer()->set_schedule("linear");
    config.mutable_algorithm()->set_minibatch_size(Below(2));
    config.mutable_train()->set_total_iterations(1 + Below(100));
    config.mutable_faults()->set_stall_timeout_seconds(1e7);
    config.mutable_faults()->set_controller_timeout_seconds(1e7);
    config.mutable_faults()->set_heartbeat_timeout_seconds(1 + Below(100));
    for (RoleConfig* role : {config.mutable_policy(), config.mutable_rollout()}) {
      role->mutable_parallelism()->set_tp_size(1);
      role->mutable_parallelism()->set_dp_shard_size(1);
    }
    if (language) {
      config.mutable_algorithm()->set_group_size(2 + Below(100));
      config.mutable_algorithm()->set_dual_clip(0);
      config.mutable_algorithm()->set_clip_high(0.3);
      config.mutable_optimizer()->set_warmup_steps(0.5);
      config.mutable_model()->set_max_length(0);
      config.mutable_data()->set_validation_size(0);
      config.mutable_python()->clear_custom();
      config.mutable_reward()->set_overlong_buffer(0);
      config.mutable_reward()->add_functions("a" + Text(KeyRule()));
      return config;
    }
    config.mutable_env()->set_num_envs(1 + Below(100));
    config.mutable_model()->clear_hidden_sizes();
    for (int64_t layers = Below(5); layers > 0; --layers) {
      config.mutable_model()->add_hidden_sizes(1 + Below(4096));
    }
    return config;
  }

 private:
  int64_t Below(uint64_t bound) { return static_cast<int64_t>(random_() % bound); }

  int64_t Integer(const KeyRule& rule) {
    const int64_t high =
        rule.has_max() ? static_cast<int64_t>(rule.max()) : std::numeric_limits<int64_t>::max();
    return std::uniform_int_distribution<int64_t>(static_cast<int64_t>(rule.min()), high)(random_);
  }

  // Random bits reach every exponent, subnormals too; short decimals reach the whole numbers.
  double Float(const KeyRule& rule) {
    while (true) {
      const double x = Below(2) == 0 ? std::bit_cast<double>(random_() >> (1 + Below(12)))
                                     : static_cast<double>(Below(1000)) / std::pow(10, Below(4));
      if (std::isfinite(x) && x >= rule.min() && (!rule.has_max() || x <= rule.max()) &&
          (!rule.has_above() || x > rule.above()) && (!rule.has_below() || x < rule.below())) {
        return x;
      }
    }
  }

  std::string Text(const KeyRule& rule) {
    if (!rule.choices().empty()) {
      const std::string& choice = rule.choices(static_cast<int>(Below(rule.choices_size())));
      return choice == "cuda" ? "cpu" : choice;
    }
    constexpr std::array kAwkward = {"\"",     "\\",     "'",      "#",
                                     "\u00E9", "\u00A0", "\uFEFF", "\U0001F600"};
    std::string text;
    for (int64_t length = Below(12); length > 0; --length) {
      text += Below(2) == 0 ? std::string(1, static_cast<char>(Below(128)))
                            : kAwkward[Below(kAwkward.size())];
    }
    return text;
  }

  void Change(const Key& key, Config& config) {
    if (key.field->is_repeated()) return;
    google::protobuf::Message* holder = &config_internal::MutableHolder(config, key);
    const google::protobuf::Reflection& write = *holder->GetReflection();
    switch (key.field->cpp_type()) {
      case Field::CPPTYPE_BOOL:
        return write.SetBool(holder, key.field, Below(2) == 0);
      case Field::CPPTYPE_INT64:
        return write.SetInt64(holder, key.field, Integer(*key.rule));
      case Field::CPPTYPE_DOUBLE:
        return write.SetDouble(holder, key.field, Float(*key.rule));
      default:
        return write.SetString(holder, key.field, Text(*key.rule));
    }
  }

  std::mt19937_64 random_;
};

TEST(ToToml, RoundTripsRandomConfigs) {
  const int seed = ::testing::UnitTest::GetInstance()->random_seed();
  std::cout << "Replay with --gtest_random_seed=" << seed << "\n";
  RandomConfigs configs(seed);
  for (int i = 0; i < 500; ++i) {
    const Config config = configs.Next();
    const std::string toml = ToToml(config);
    const absl::StatusOr<LoadedConfig> loaded = LoadConfig("job.toml", toml);
    ASSERT_OK(loaded) << toml;
    ASSERT_EQ(loaded->config.SerializeAsString(), config.SerializeAsString()) << toml;
  }
}

TEST(ToToml, WritesSchemaOrderAndShortestFloats) {
  const std::string toml = ToToml(Load("algorithm = {gamma = 1, clip = 0.1}").config);
  EXPECT_THAT(toml, StartsWith("seed = 0\ndevice = \"auto\"\n\n[env]\nid = \"CartPole-v1\"\n"));
  EXPECT_THAT(toml, HasSubstr("\ngamma = 1.0\ngae_lambda = 0.95\nclip = 0.1\n"));
  EXPECT_THAT(toml, HasSubstr("\nlearning_rate = 0.0003\n"));
  EXPECT_THAT(toml, HasSubstr("\n[policy]\nthreads = 0\n\n[policy.parallelism]\n"));
}

TEST(CheckResumable, AcceptsKeysAndTablesThatMayChange) {
  EXPECT_OK(CheckResumable(Load("").config, Load("train.total_env_steps = 2e6\n"
                                                 "policy.device = 'cpu'\n"
                                                 "rollout.parallelism.n_init_replicas = 3")));
}

TEST(CheckResumable, NamesEveryOtherChange) {
  const absl::Status status =
      CheckResumable(Load("seed = 7").config, Load("\nmodel.hidden_sizes = [64]"));
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(std::ranges::count(status.message(), '\n'), 1);
  EXPECT_THAT(status,
              FailsWith("job.toml: seed: a resume cannot change this from 7 to 0 (the def"));
  EXPECT_THAT(status, FailsWith("job.toml:2: model.hidden_sizes: a resume cannot change this from "
                                "[64, 64] to [64];"));
}

TEST(ConfigReference, HasAMeaningForEveryKey) {
  for (const Key* key : config_internal::AllKeys()) {
    EXPECT_TRUE(key->is_table || !key->rule->doc().empty()) << key->path;
  }
}

TEST(ConfigReference, EqualsTheCommittedPage) {
  std::ostringstream page;
  page << std::ifstream("docs/config.md").rdbuf();
  EXPECT_TRUE(page.str() == ConfigReference())
      << "docs/config.md is stale: run `./run troupe config-reference > docs/config.md`";
}

}  // namespace
}  // namespace troupe
