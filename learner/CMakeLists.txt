troupe_library(learner_machine SOURCES inbox.cc learner_machine.cc snapshot.cc
               DEPS troupe_data absl::time)

troupe_library(algorithms NUMERIC
               SOURCES algorithms/ppo.cc minibatches.cc optimizer.cc reward_scaler.cc
               DEPS troupe_models)

troupe_library(grpo SOURCES algorithms/grpo.cc group_batches.cc DEPS troupe_collective troupe_data)

troupe_library(learner NUMERIC
               SOURCES agent_trainee.cc initial_weights.cc language_trainee.cc replica.cc
                       snapshot_broadcast.cc trainer.cc
               DEPS troupe_algorithms troupe_grpo troupe_language troupe_language_wire
                    troupe_learner_machine troupe_nccl troupe_python troupe_replica)
