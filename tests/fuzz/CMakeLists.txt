# Each NAME_target.cc becomes NAME_fuzzer in the fuzz preset, and a quick test in the others.
add_library(fuzz_entry OBJECT entry.cc)
target_include_directories(fuzz_entry PUBLIC ${PROJECT_SOURCE_DIR})
add_library(fuzz_mutations OBJECT mutation_test.cc)
target_include_directories(fuzz_mutations PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_mutations PUBLIC GTest::gtest)

function(troupe_fuzz_target name)
  if(TROUPE_SANITIZE MATCHES fuzzer)
    add_executable(${name}_fuzzer ${name}_target.cc)
    target_link_libraries(${name}_fuzzer PRIVATE fuzz_entry absl::check ${ARGN})
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    troupe_test(${name}_fuzz SOURCES ${name}_target.cc
                DEPS fuzz_entry fuzz_mutations absl::check ${ARGN})
  endif()
endfunction()

troupe_fuzz_target(checkpoint troupe_learner_machine troupe_store)
troupe_fuzz_target(config troupe_config)
troupe_fuzz_target(fragment troupe_data absl::log_globals)
