#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/config.pb.h"
#include "runtime/base/range.h"

// Counts that follow from a valid config.
namespace troupe {

inline bool TrainsLanguageModel(const Config& config) {
  return !config.model().name_or_path().empty();
}

// What replicas share out: the environments, or the places of a batch's prompts.
inline int64_t SourceCount(const Config& config) {
  return TrainsLanguageModel(config) ? config.algorithm().prompts_per_batch()
                                     : config.env().num_envs();
}

// In environment steps, or in completions.
inline int64_t BatchSize(const Config& config) {
  const AlgorithmConfig& algorithm = config.algorithm();
  return SourceCount(config) *
         (TrainsLanguageModel(config) ? algorithm.group_size() : algorithm.steps_per_env());
}

inline int64_t MinibatchCount(const Config& config) {
  const int64_t size = config.algorithm().minibatch_size();
  return size == 0 ? 1 : CeilDiv(BatchSize(config), size);
}

// The episodes, or held-out prompts, of one evaluation.
inline int64_t EvalEpisodes(const Config& config) {
  const int64_t episodes = config.eval().episodes();
  return TrainsLanguageModel(config) ? std::min(episodes, config.data().validation_prompts())
                                     : episodes;
}

// The iterations between the checkpoints that are evaluated while training goes on, or 0. A
// language model is validated within a batch instead.
inline int64_t TrialPeriod(const Config& config) {
  return TrainsLanguageModel(config) || EvalEpisodes(config) == 0
             ? 0
             : config.eval().every_iterations();
}

// The lower of two limits, of which 0 is none.
inline int64_t TighterLimit(int64_t a, int64_t b) {
  return a > 0 && b > 0 ? std::min(a, b) : std::max(a, b);
}

// The iterations that schedules span. Beside a budget of steps or epochs, total_iterations only
// says where to stop, so a run that it cuts short resumes on the same curve.
inline int64_t ScheduleIterations(const Config& config) {
  const int64_t budget = TighterLimit(
      CeilDiv(config.train().total_env_steps(), BatchSize(config)),
      CeilDiv(config.data().epochs() * config.data().train_prompts(), SourceCount(config)));
  return budget > 0 ? budget : config.train().total_iterations();
}

// The version with which the job ends.
inline int64_t FinalVersion(const Config& config) {
  return TighterLimit(config.train().total_iterations(), ScheduleIterations(config));
}

}  // namespace troupe
