# The real programs, with environments that misbehave.
add_library(troubled_envs OBJECT troubled_envs.cc)
target_link_libraries(troubled_envs PRIVATE troupe_envs)

foreach(program dispatch_job troupe)
  string(REPLACE "_job" "" library troupe_${program}_main)
  add_executable(troubled_${program} $<TARGET_OBJECTS:${library}>)
  target_link_libraries(troubled_${program} PRIVATE troubled_envs ${library})
  set_target_properties(troubled_${program} PROPERTIES OUTPUT_NAME ${program}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/troubled)
endforeach()
