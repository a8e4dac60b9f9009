# The rules behind `cmake --install` and CPack; see docs/install.md.
option(TROUPE_BUNDLE_LIBRARIES "Install the shared libraries that Troupe needs in lib/troupe" ON)

# The folders are fixed, not GNUInstallDirs': the programs find the module and the configs from
# their own path.
if(TROUPE_BUNDLE_LIBRARIES)
  set(run_path $ORIGIN/../lib/troupe)
  # With its libraries, it is ten times the size of the rest.
  set(libtorch_choice EXCLUDE_FROM_ALL)
  set(CPACK_COMPONENTS_ALL troupe)
else()
  set(run_path $ORIGIN/../lib)
  set(libtorch_choice "")
  set(CPACK_COMPONENTS_ALL troupe libtorch)
endif()

# Makes room in each file for the run path that installing writes. install(TARGETS) would do so by
# padding with empty entries, which make the build's programs load libraries from the current folder.
set_property(TARGET dispatch_job troupe troupe_libtorch APPEND PROPERTY BUILD_RPATH ${run_path})

cmake_path(SET dependency_prefix NORMALIZE ${BOOST_INCLUDE_DIR}/..)
install(CODE "
  set(run_path [[${run_path}]])
  set(bundle ${TROUPE_BUNDLE_LIBRARIES})
  set(dependency_prefix [[${dependency_prefix}]])
  set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])
  set(CMAKE_STRIP [[${CMAKE_STRIP}]])
  include([[${PROJECT_SOURCE_DIR}/packaging/binaries.cmake]])" ALL_COMPONENTS)

install(CODE "
  install_binaries(bin [[$<TARGET_FILE:dispatch_job>]] [[$<TARGET_FILE:troupe>]])
  install_opened_library([[${mujoco_library}]])
  # These are compiled in.
  install_licences(include/CLI/CLI.hpp include/boost/asio.hpp include/nlohmann/json.hpp
                   include/toml++/toml.h)
  file(GLOB charts_record [[${charts_prefix}/conda-meta/bokeh-[0-9]*.json]])
  foreach(record_file IN LISTS charts_record)
    file(READ \"\${record_file}\" record)
    install_licence(\"\${record}\")
  endforeach()" COMPONENT troupe)
install(CODE "install_binaries(lib [[$<TARGET_FILE:troupe_libtorch>]])"
        COMPONENT libtorch ${libtorch_choice})
install(DIRECTORY configs DESTINATION share/troupe COMPONENT troupe)
install(DIRECTORY tools/python/troupe DESTINATION share/troupe/python COMPONENT troupe
        PATTERN __pycache__ EXCLUDE)
install(FILES tools/python/environment.yml tools/python/gymnasium.yml tools/python/tracking.yml
              tools/python/pyproject.toml
        DESTINATION share/troupe/python COMPONENT troupe)
install(DIRECTORY tools/dataset DESTINATION share/troupe/tools COMPONENT troupe
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY tools/plugin_example DESTINATION share/troupe/tools COMPONENT troupe)
# Bash and fish look for a file that is named after the program.
foreach(program dispatch_job troupe)
  install(FILES tools/shell/completion.bash DESTINATION share/bash-completion/completions
          RENAME ${program} COMPONENT troupe)
  install(FILES tools/shell/completion.fish DESTINATION share/fish/vendor_completions.d
          RENAME ${program}.fish COMPONENT troupe)
endforeach()
install(FILES tools/shell/completion.zsh DESTINATION share/zsh/site-functions RENAME _troupe
        COMPONENT troupe)
install(DIRECTORY docs DESTINATION share/doc/troupe COMPONENT troupe)
install(FILES README.md CONTRIBUTING.md LICENSE DESTINATION share/doc/troupe COMPONENT troupe)

# find_package(troupe), for plug-ins.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY SameMajorVersion
                                 ARCH_INDEPENDENT)
install(DIRECTORY rollout/plugins/include/troupe DESTINATION include COMPONENT troupe)
install(TARGETS troupe_plugin EXPORT troupe COMPONENT troupe)
install(EXPORT troupe NAMESPACE troupe:: FILE troupe-targets.cmake DESTINATION share/cmake/troupe
        COMPONENT troupe)
install(FILES packaging/troupe-config.cmake ${PROJECT_BINARY_DIR}/troupe-config-version.cmake
        DESTINATION share/cmake/troupe COMPONENT troupe)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
# CPack's source archive would take in build/ and outputs/.
set(CPACK_SOURCE_IGNORE_FILES /[.]git/ /build/ /outputs/)
include(CPack)
