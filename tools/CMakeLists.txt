set(default_config_path ${PROJECT_SOURCE_DIR}/configs/ppo/cartpole.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${default_config_path})
file(READ ${default_config_path} default_config)
configure_file(job/default_config.h.in ${PROJECT_BINARY_DIR}/generated/tools/job/default_config.h @ONLY)

troupe_library(job
               SOURCES job/checks.cc job/console.cc job/display.cc job/initial.cc job/interrupts.cc
                       job/job.cc job/launcher.cc job/local.cc job/origin.cc job/paths.cc
                       job/placement.cc job/plan.cc job/prepare.cc job/python_environment.cc
                       job/run_folder.cc job/saved_policy.cc job/site.cc job/sizes.cc job/stand_ins.cc job/supervisor.cc
                       job/hub.cc job/memory.cc job/memory_fit.cc job/memory_report.cc
                       job/wandb.cc
                       job/time_spent.cc
               DEPS troupe_child troupe_config troupe_envs troupe_event_loop troupe_language_files
                    troupe_models troupe_python troupe_standing troupe_store)
target_sources(troupe_job PRIVATE job/code_files.cc job/networks.cc job/prepare_on_node.cc)
troupe_library(slurm
               SOURCES slurm/allocation.cc slurm/client.cc slurm/container.cc slurm/extra.cc
                       slurm/options.cc slurm/record.cc slurm/resume.cc slurm/script.cc
                       slurm/step.cc slurm/steps.cc slurm/verdict.cc
               DEPS troupe_job ${CMAKE_DL_LIBS})

add_subdirectory(remote)

troupe_library(evaluate
               SOURCES evaluate/encoder.cc evaluate/errand.cc evaluate/evaluate.cc evaluate/report.cc
                       evaluate/scenario.cc evaluate/score.cc evaluate/submit.cc evaluate/video.cc
                       evaluate/send.cc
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
               SOURCES dispatch/flags.cc dispatch/main.cc dispatch/run_in_turn.cc dispatch/runs.cc dispatch/announce.cc dispatch/requests.cc
                       dispatch/submit.cc dispatch/dry_run.cc
                       dispatch/key_flags.cc dispatch/report.cc dispatch/send.cc dispatch/follower.cc
               DEPS troupe_dashboard troupe_gpu troupe_home troupe_slurm CLI11::CLI11)
troupe_library(troupe_main
               SOURCES troupe/download.cc troupe/eval.cc troupe/export.cc troupe/export_model.cc
                       troupe/report.cc
                       troupe/logs.cc troupe/main.cc troupe/roles.cc troupe/steer.cc troupe/findings.cc troupe/status.cc
                       troupe/export_weights.cc
               DEPS troupe_controller troupe_evaluate troupe_export troupe_language
                    troupe_language_merger
                    troupe_language_wire troupe_learner troupe_rollout troupe_slurm
                    CLI11::CLI11 absl::failure_signal_handler absl::log_initialize)
target_link_libraries(troupe_dispatch_main PUBLIC troupe_shell)
target_link_libraries(troupe_troupe_main PUBLIC troupe_carry troupe_node troupe_sweep)
target_sources(troupe_troupe_main PRIVATE troupe/node.cc)

add_executable(dispatch_job $<TARGET_OBJECTS:troupe_dispatch_main>)
target_link_libraries(dispatch_job PRIVATE troupe_dispatch_main)
add_executable(troupe $<TARGET_OBJECTS:troupe_troupe_main>)
target_link_libraries(troupe PRIVATE troupe_troupe_main)

add_subdirectory(self_test)

if(TROUPE_BUILD_TESTS)
  add_subdirectory(bench)
endif()
