# troupe_library(NAME SOURCES ... [DEPS ...] [NUMERIC]) defines the static library troupe_NAME.
# NUMERIC asks for the optimisation level that vectorises ForEach loops.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NUMERIC" "" "SOURCES;DEPS")
  add_library(troupe_${name} STATIC ${arg_SOURCES})
  target_include_directories(troupe_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(troupe_${name} PUBLIC ${arg_DEPS})
  if(arg_NUMERIC AND NOT TROUPE_SANITIZE)
    target_compile_options(troupe_${name} PRIVATE -O3)
    troupe_use_precompiled(troupe_${name} numeric)
  else()
    troupe_use_precompiled(troupe_${name} plain)
  endif()
endfunction()

# troupe_test(NAME SOURCES ... DEPS ...) defines NAME_test, whose cases run from the source root.
function(troupe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_DEPS} GTest::gmock_main)
  troupe_use_precompiled(${name}_test tests)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
  gtest_discover_tests(${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                       DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()
