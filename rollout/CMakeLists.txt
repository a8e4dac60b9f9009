troupe_library(rollout_machine SOURCES rollout_machine.cc DEPS troupe_proto absl::statusor absl::time)

troupe_library(envs NUMERIC
               SOURCES envs/environments.cc envs/simulation.cc managed/actions.cc managed/commands.cc
                       managed/curriculum.cc managed/environments.cc managed/events.cc
                       managed/observations.cc managed/recorder.cc managed/rewards.cc
                       managed/scenes.cc managed/table.cc managed/terminations.cc managed/world.cc
                       python/crew.cc python/description.cc python/environments.cc
                       python/shared_rows.cc
               DEPS troupe_config troupe_device troupe_python absl::crc32c absl::synchronization)

troupe_library(actor SOURCES actor.cc DEPS troupe_envs troupe_models)

troupe_library(writer SOURCES text/writer.cc
               DEPS troupe_language troupe_language_wire troupe_python absl::log)

troupe_library(rollout SOURCES examiner.cc replica.cc
               DEPS troupe_actor troupe_replica troupe_rollout_machine troupe_writer)
