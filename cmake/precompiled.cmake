# Most of a file's compile time goes on the same few libraries' headers, so those are compiled once.
# g++ needs a copy for each set of flags. No header of ours is among them, so no edit makes them stale.

# The sanitizers' builds go without. They alone would show that a file lacks an include.
if(TROUPE_SANITIZE)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

# troupe_precompile(NAME add_library|add_executable [HEADERS...]) defines precompiled_NAME.
function(troupe_precompile name kind)
  set(source ${PROJECT_BINARY_DIR}/precompiled.cc)
  file(CONFIGURE OUTPUT ${source} CONTENT "int main() {}\n")
  cmake_language(CALL ${kind} precompiled_${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(precompiled_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(precompiled_${name} PRIVATE protobuf::libprotobuf)
  target_precompile_headers(precompiled_${name} PRIVATE
    <algorithm> <chrono> <cmath> <deque> <filesystem> <fstream> <functional> <iostream> <map> <memory>
    <mutex> <numeric> <optional> <ranges> <set> <span> <thread> <variant> <vector>
    <absl/log/check.h> <absl/log/log.h> <absl/status/statusor.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h> <absl/strings/str_split.h> <absl/time/clock.h>
    <google/protobuf/descriptor.pb.h> <google/protobuf/map_field.h> <nlohmann/json.hpp> ${ARGN})
endfunction()

function(troupe_use_precompiled target name)
  target_precompile_headers(${target} REUSE_FROM precompiled_${name})
  # g++ refuses a header that was compiled with other macros.
  target_compile_definitions(${target} PRIVATE
                             $<TARGET_PROPERTY:protobuf::libprotobuf,INTERFACE_COMPILE_DEFINITIONS>)
endfunction()

troupe_precompile(plain add_library)
troupe_precompile(numeric add_library)
target_compile_options(precompiled_numeric PRIVATE -O3)
