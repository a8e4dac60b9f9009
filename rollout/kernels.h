#pragma once

#include "rollout/envs/acrobot.h"
#include "rollout/envs/cartpole.h"
#include "rollout/envs/mountain_car.h"
#include "rollout/envs/pendulum.h"
#include "rollout/envs/task_kernels.h"
#include "rollout/managed/scene_kernels.h"
#include "rollout/managed/term_kernels.h"

namespace troupe {

template <typename... Tasks>
using KernelsWithTasks =
    KernelList<StepTask<Tasks>..., BeginTask<Tasks>..., SaveTask<Tasks>..., LoadTask<Tasks>...,
               CountStep, managed::Fill, managed::Affine, managed::ReadRows, managed::WriteRows,
               managed::FillMask, managed::MarkIds, managed::Modify, managed::AddNoise,
               managed::PushHistory, managed::DriveJoints, managed::Distance, managed::Accumulate,
               managed::FlagOutside, managed::CloseStep, managed::ReportEpisode, managed::Randomise,
               managed::Cue, managed::CountDown, managed::CoolDown, managed::Ramp, managed::Promote,
               managed::StepCartPole, managed::StepQuadrotor, managed::SenseRoot,
               managed::NormaliseQuaternion>;

using RolloutKernels =
    KernelsWithTasks<Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum>;

}  // namespace troupe
