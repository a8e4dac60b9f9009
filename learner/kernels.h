#pragma once

#include "learner/advantages.h"
#include "learner/algorithms/ppo_kernels.h"
#include "learner/optimizer_kernels.h"
#include "learner/sum_kernels.h"

namespace troupe {

using LearnerKernels =
    KernelList<learner::EstimateAdvantages, learner::PlanAdamStep, learner::AdamStep,
               learner::SumLanes, learner::FinishSums<float>, learner::FinishSums<double>,
               learner::GatherRows, learner::ScatterValues, learner::ShiftAndScale,
               learner::TallyStep, learner::CorrectLag<Categorical>, learner::CorrectLag<Gaussian>,
               learner::CorrectLag<MultiCategorical>, learner::PolicyLoss<Categorical>,
               learner::PolicyLoss<MultiCategorical>, learner::PolicyLoss<Gaussian>,
               learner::ValueLoss>;

}  // namespace troupe
