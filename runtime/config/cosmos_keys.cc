#include "runtime/config/cosmos_keys.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace troupe::config_internal {
namespace {

constexpr auto kRenamed = std::to_array<RenamedKey>({
    {"train.epoch", "data.epochs", "1"},
    {"train.optm_lr", "optimizer.learning_rate", "1e-6"},
    {"train.optm_weight_decay", "optimizer.weight_decay", "0.01"},
    {"train.epsilon", "optimizer.epsilon", "1e-6"},
    {"train.optm_warmup_start_factor", "optimizer.warmup_start_factor", "0"},
    {"train.optm_min_lr_factor", "optimizer.final_factor", "0"},
    {"train.optm_grad_norm_clip", "optimizer.max_grad_norm", "1"},
    {"train.param_dtype", "model.precision", "bfloat16"},
    {"train.seed", "seed", ""},
    {"train.train_policy.variant", "algorithm.variant", "grpo"},
    {"train.train_policy.dataset.name", "data.path", ""},
    {"train.train_policy.dataset.subset", "data.subset", ""},
    {"train.train_policy.dataset.revision", "data.revision", ""},
    {"train.train_policy.prompt_column_name", "data.prompt_column", ""},
    {"train.train_policy.response_column_name", "data.answer_column", ""},
    {"train.train_policy.dataloader_shuffle", "data.shuffle", "true"},
    {"train.train_policy.dataloader_seed", "data.seed", "0"},
    {"train.train_policy.advantage_low", "algorithm.advantage_min", "-5"},
    {"train.train_policy.advantage_high", "algorithm.advantage_max", "5"},
    {"train.train_policy.kl_beta", "algorithm.kl_weight", "0"},
    {"train.train_policy.entropy_coeff", "algorithm.entropy_weight", "0"},
    {"train.train_policy.min_filter_prefix_tokens", "algorithm.shared_prefix_tokens", ""},
    {"train.train_policy.max_token_len_per_mini_batch", "train.micro_batch_tokens", ""},
    {"policy.model_name_or_path", "model.name_or_path", "Qwen/Qwen2.5-VL-7B-Instruct"},
    {"policy.model_revision", "model.revision", ""},
    {"policy.model_max_length", "model.max_length", "4096"},
    {"policy.model_gradient_checkpointing", "model.activation_checkpointing", "true"},
    {"rollout.max_response_length", "generation.max_new_tokens", "2048"},
    {"rollout.sampling_config.top_p", "generation.top_p", "1"},
});

constexpr auto kLacked = std::to_array<LackedKey>({
    {"train.sync_weight_interval", "1", "holding weights back from rollouts"},
    {"train.master_dtype", R"("float32")", "other master weights"},
    {"train.logprob_dtype", R"("float32")", "other log-probabilities"},
    {"train.fsdp_reduce_dtype", R"("float32")", "other sums of gradients"},
    {"train.ema_enable", "false", "a moving average of weights"},
    {"train.fp8.enable_fp8", "false", "FP8"},
    {"train.fp4.enable_fp4", "false", "FP4"},
    {"train.non_text", "false", "inputs other than text"},
    {"train.train_policy.trainer_type", R"("grpo")", "other trainers"},
    {"train.train_policy.algo", R"("grpo")", "other advantages"},
    {"train.train_policy.dataset.local_dir", "", "a dataset's folder beside its name"},
    {"train.train_policy.use_remote_reward", "false", "remote rewards"},
    {"train.train_policy.filter_reward_metric", "[]", "filtering by another reward"},
    {"train.train_policy.bypass_reward", "false", "bypassing rewards"},
    {"train.train_policy.group_reward_calculation", "false",
     "passing whole groups to every reward"},
    {"train.train_policy.positive_nll_coef", "0", "a likelihood loss on good completions"},
    {"train.train_policy.unbiased_kl_estimate", "false", "an importance-weighted KL"},
    {"train.train_policy.off_policy_masking_delta", "", "masking sequences by their lag"},
    {"train.train_policy.aipo_rho", "", "AIPO"},
    {"train.train_policy.reference_reset_interval", "0", "resetting the reference"},
    {"train.train_policy.use_rollout_logprobs_for_loss", "false",
     "clipping against the sampler's probabilities"},
    {"policy.is_diffusers", "false", "diffusion models"},
    {"policy.model_safetensor_path", "", "weights outside the model's folder"},
    {"policy.trainable_map", "", "freezing parts of a model"},
    {"policy.freeze_pattern", "[]", "freezing parts of a model"},
    {"policy.trainable_pattern", "", "freezing parts of a model"},
    {"policy.aux_loss_coeff", "0", "an auxiliary loss"},
    {"policy.lora.lora_names", R"(["default"])", "named adapters"},
    {"policy.lora.primary_adapter", R"("default")", "named adapters"},
    {"policy.lora.lora_path", "", "starting from saved adapters"},
    {"policy.lora.lora_dropout", "0", "dropout"},
    {"policy.lora.modules_to_save", "[]", "training weights beside adapters"},
    {"policy.lora.alpha_pattern", "", "an alpha for each module"},
    {"policy.lora.r_pattern", "", "a rank for each module"},
    {"policy.lora.init_lora_weights", "true", "other first values of adapters"},
    {"rollout.quantization", R"("none")", "quantisation"},
    {"rollout.include_stop_str_in_output", "false", "showing rewards the stop token"},
    {"rollout.sampling_config.repetition_penalty", "1", "a repetition penalty"},
    {"rollout.multi_turn_config.enable", "false", "rollouts of several turns"},
    {"distillation.enable", "false", "distillation"},
});

constexpr auto kWorkedOn = std::to_array<std::string_view>({
    "mode",
    "custom",
    "train.resume",
    "train.output_dir",
    "train.deterministic",
    "train.max_num_steps",
    "train.train_batch_per_replica",
    "train.optm_name",
    "train.optm_betas",
    "train.optm_warmup_steps",
    "train.optm_decay_type",
    "train.optm_decay_ratio",
    "train.enable_validation",
    "train.validation_step",
    "train.ckpt.enable_checkpoint",
    "train.ckpt.save_freq",
    "train.ckpt.max_keep",
    "train.train_policy.type",
    "train.train_policy.dataset.split",
    "train.train_policy.dataset.test_size",
    "train.train_policy.reward_function",
    "train.train_policy.temperature",
    "train.train_policy.epsilon_low",
    "train.train_policy.epsilon_high",
    "train.train_policy.lower_bound_ratio",
    "train.train_policy.loss_type",
    "train.train_policy.unbiased_loss_max_tokens",
    "train.train_policy.unbiased_advantage",
    "train.train_policy.mu_iterations",
    "train.train_policy.batch_size_per_optimize",
    "train.train_policy.allowed_outdated_steps",
    "train.train_policy.on_policy",
    "train.train_policy.use_decoupled_loss",
    "train.train_policy.behav_imp_weight_cap",
    "train.train_policy.overlong_reward.enable_overlong_penalty",
    "train.train_policy.overlong_reward.buffer_length",
    "train.train_policy.overlong_reward.penalty_factor",
    "policy.lora.r",
    "policy.lora.lora_alpha",
    "policy.lora.target_modules",
    "policy.lora.use_rslora",
    "rollout.n_generation",
    "rollout.backend",
    "rollout.sampling_config.temperature",
    "rollout.sampling_config.top_k",
    "validation.enable",
    "validation.freq",
    "validation.temperature",
    "validation.top_k",
    "validation.n_generation",
    "validation.max_response_length",
    "validation.dataset.name",
    "validation.dataset.subset",
    "validation.dataset.split",
});

// They tune Cosmos-RL's own stack, or what it reports and uploads.
constexpr auto kWithoutEffect = std::to_array<std::string_view>({
    "redis",
    "eth_ips",
    "train.optm_impl",
    "train.ema_decay",
    "train.ema_update_step_interval",
    "train.transfer_dtype",
    "train.fsdp_offload",
    "train.fsdp_reshard_after_forward",
    "train.timestamp",
    "train.async_tp_enabled",
    "train.compile",
    "train.coalesce_weight_sync",
    "train.activation_offload",
    "train.fa_version",
    "train.local_dataset",
    "train.force_use_hf",
    "train.sequence_packing",
    "train.save_ckpt_at_exit",
    "train.signal_to_handle",
    "train.fp8.fp8_recipe",
    "train.fp8.quant_recipe",
    "train.fp4.fp4_recipe",
    "train.fp4.quant_recipe",
    "train.ckpt.save_freq_in_epoch",
    "train.ckpt.save_mode",
    "train.ckpt.export_safetensors",
    "train.ckpt.upload_hf",
    "train.ckpt.hf_repo_name",
    "train.ckpt.upload_s3",
    "train.ckpt.s3_bucket",
    "train.ckpt.s3_prefix",
    "train.train_policy.mini_batch",
    "train.train_policy.balance_dp_token",
    "train.train_policy.max_inflight_steps",
    "train.train_policy.rollout_as_token_ids",
    "train.train_policy.collect_rollout_logprobs",
    "train.train_policy.data_dispatch_as_rank_in_mesh",
    "train.train_policy.enable_dataset_cache",
    "train.train_policy.dataloader_num_workers",
    "train.train_policy.dataloader_prefetch_factor",
    "train.train_policy.dataloader_batch_size",
    "train.train_policy.uncentralized_training",
    "train.train_policy.outdated_rollout_fetch_batch_size",
    "train.train_policy.max_retry_for_on_policy",
    "train.train_policy.reset_optimizer_with_reference",
    "policy.enable_liger_kernel",
    "policy.enable_liger_cross_entropy",
    "policy.enable_liger_fused_cross_entropy",
    "rollout.enforce_eager",
    "rollout.gpu_memory_utilization",
    "rollout.enable_chunked_prefill",
    "rollout.n_generation_to_batch",
    "rollout.n_generation_mini_batch",
    "rollout.batch_size",
    "rollout.seed",
    "rollout.vllm_use_flashinfer",
    "rollout.mode",
    "rollout.async_r2r_sync",
    "rollout.prefetch_rollout",
    "rollout.prefetch_queue_maxsize",
    "rollout.broadcast_all_params",
    "rollout.sampling_config.use_flashinfer",
    "validation.val_before_train",
    "validation.batch_size",
    "validation.top_p",
    "validation.repetition_penalty",
    "validation.reward_function",
    "validation.use_remote_reward",
    "validation.dataset.revision",
    "validation.dataset.test_size",
    "validation.dataset.local_dir",
});

// Under both roles' [parallelism].
constexpr auto kParallelism = std::to_array<std::string_view>(
    {"n_init_replicas", "tp_size", "cp_size", "ep_size", "pp_size", "dp_shard_size",
     "dp_replicate_size", "world_size", "pp_dynamic_shape", "pp_micro_batch_size", "pp_schedule",
     "pp_layers_per_stage"});

// Their keys are the user's own, have no effect, or have none while a lacked feature is off.
constexpr auto kOpenTables = std::to_array<std::string_view>({
    "custom.",
    "distillation.",
    "logging.",
    "profiler.",
    "rollout.async_config.",
    "rollout.multi_turn_config.",
    "train.train_policy.remote_reward.",
    "train.train_policy.reward_function.",
    "validation.remote_reward.",
});

}  // namespace

std::span<const RenamedKey> RenamedKeys() { return kRenamed; }
std::span<const LackedKey> LackedKeys() { return kLacked; }

const std::vector<std::string>& AllCosmosKeys() {
  static const auto* const keys = [] {
    auto* all = new std::vector<std::string>(kWorkedOn.begin(), kWorkedOn.end());
    for (const RenamedKey& key : kRenamed) all->emplace_back(key.theirs);
    for (const LackedKey& key : kLacked) all->emplace_back(key.theirs);
    all->insert(all->end(), kWithoutEffect.begin(), kWithoutEffect.end());
    for (const std::string_view role : {"policy", "rollout"}) {
      for (const std::string_view key : kParallelism)
        all->push_back(absl::StrCat(role, ".parallelism.", key));
    }
    return all;
  }();
  return *keys;
}

bool IsCosmosKey(std::string_view path) {
  return std::ranges::count(AllCosmosKeys(), path) > 0 ||
         std::ranges::any_of(kOpenTables, [&](auto table) { return path.starts_with(table); });
}

}  // namespace troupe::config_internal
