troupe_library(rollout_machine SOURCES rollout_machine.cc DEPS troupe_proto absl::status absl::time)

troupe_library(envs NUMERIC SOURCES envs/environments.cc DEPS troupe_device troupe_proto)

troupe_library(rollout SOURCES actor.cc replica.cc
               DEPS troupe_envs troupe_models troupe_replica troupe_rollout_machine)
