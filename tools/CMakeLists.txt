set(default_config_path ${PROJECT_SOURCE_DIR}/configs/ppo/cartpole.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${default_config_path})
file(READ ${default_config_path} default_config)
configure_file(job/default_config.h.in ${PROJECT_BINARY_DIR}/generated/tools/job/default_config.h @ONLY)

troupe_library(job
               SOURCES job/checks.cc job/code_copy.cc job/code_files.cc job/console.cc job/display.cc
                       job/hub.cc job/initial.cc job/interrupts.cc job/job.cc job/launcher.cc job/local.cc
                       job/memory.cc job/memory_fit.cc job/memory_report.cc job/networks.cc
                       job/origin.cc job/paths.cc job/placement.cc job/plan.cc job/prepare.cc
                       job/prepare_on_node.cc job/python_environment.cc job/run_folder.cc
                       job/saved_policy.cc job/site.cc job/sizes.cc job/stand_ins.cc
                       job/supervisor.cc job/time_spent.cc job/wandb.cc
               DEPS troupe_child troupe_config troupe_envs troupe_event_loop troupe_language_files
                    troupe_models troupe_python troupe_standing troupe_store)
troupe_library(slurm
               SOURCES slurm/allocation.cc slurm/client.cc slurm/container.cc slurm/extra.cc
                       slurm/options.cc slurm/record.cc slurm/resume.cc slurm/script.cc
                       slurm/step.cc slurm/steps.cc slurm/verdict.cc
               DEPS troupe_job ${CMAKE_DL_LIBS})

add_subdirectory(remote)

troupe_library(evaluate
               SOURCES evaluate/encoder.cc evaluate/errand.cc evaluate/evaluate.cc
                       evaluate/report.cc evaluate/scenario.cc evaluate/score.cc evaluate/send.cc
                       evaluate/submit.cc evaluate/video.cc
               DEPS troupe_controller_machine troupe_home troupe_rollout troupe_slurm asio)

troupe_library(onnx SOURCES export/onnx.proto DEPS troupe_proto)
protobuf_generate(TARGET troupe_onnx IMPORT_DIRS ${PROJECT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
troupe_library(export
               SOURCES export/description.cc export/frozen_policy.cc export/onnx.cc
                       export/safetensors.cc
               DEPS troupe_models troupe_onnx troupe_store)

foreach(shell bash zsh fish)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS shell/completion.${shell})
  file(READ shell/completion.${shell} ${shell}_script)
endforeach()
configure_file(shell/scripts.h.in ${PROJECT_BINARY_DIR}/generated/tools/shell/scripts.h @ONLY)
troupe_library(shell SOURCES shell/completion.cc shell/examples.cc DEPS troupe_config CLI11::CLI11)
troupe_library(sweep SOURCES troupe/sweep.cc DEPS troupe_job troupe_shell)

# The programs are libraries, main included, so that tests can link them with environments added.
troupe_library(dispatch_main
               SOURCES dispatch/announce.cc dispatch/dry_run.cc dispatch/flags.cc
                       dispatch/follower.cc dispatch/key_flags.cc dispatch/main.cc
                       dispatch/report.cc dispatch/requests.cc dispatch/run_in_turn.cc
                       dispatch/runs.cc dispatch/send.cc dispatch/submit.cc
               DEPS troupe_dashboard troupe_gpu troupe_home troupe_shell troupe_slurm CLI11::CLI11)
troupe_library(troupe_main
               SOURCES troupe/download.cc troupe/eval.cc troupe/export.cc troupe/export_model.cc
                       troupe/export_weights.cc troupe/findings.cc troupe/logs.cc troupe/main.cc
                       troupe/node.cc troupe/report.cc troupe/roles.cc troupe/status.cc
                       troupe/steer.cc
               DEPS troupe_carry troupe_controller troupe_evaluate troupe_export troupe_language
                    troupe_language_merger troupe_language_wire troupe_learner troupe_node
                    troupe_rollout troupe_slurm troupe_sweep CLI11::CLI11
                    absl::failure_signal_handler absl::log_initialize)

add_executable(dispatch_job $<TARGET_OBJECTS:troupe_dispatch_main>)
target_link_libraries(dispatch_job PRIVATE troupe_dispatch_main)
add_executable(troupe $<TARGET_OBJECTS:troupe_troupe_main>)
target_link_libraries(troupe PRIVATE troupe_troupe_main)

add_subdirectory(self_test)

if(TROUPE_BUILD_TESTS)
  add_subdirectory(bench)
endif()
