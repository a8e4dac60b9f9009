# Runs at install time, with the variables that cmake/install.cmake sets.
cmake_policy(VERSION 3.22)
# MuJoCo's run path ends in a slash, of which CMake would otherwise warn.
if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

# Unlike the script that includes this one, a function must hand the manifest up by itself.
macro(return_manifest)
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endmacro()

# install_binaries(FOLDER FILES...) installs programs or modules, with their libraries if bundling.
function(install_binaries folder)
  file(INSTALL ${ARGN} DESTINATION "${CMAKE_INSTALL_PREFIX}/${folder}" TYPE PROGRAM)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    set(installed "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${folder}/${name}")
    file(RPATH_SET FILE "${installed}" NEW_RPATH "${run_path}")
    if(CMAKE_INSTALL_DO_STRIP)
      execute_process(COMMAND "${CMAKE_STRIP}" "${installed}" COMMAND_ERROR_IS_FATAL ANY)
    endif()
  endforeach()
  if(bundle)
    install_libraries(${ARGN})
  endif()
  return_manifest()
endfunction()

# install_opened_library(FILE) bundles a library that the programs open at run time.
function(install_opened_library library)
  if(bundle)
    file(INSTALL "${library}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/troupe")
    install_libraries("${library}")
    cmake_path(GET library FILENAME name)
    install_licences("lib/${name}")
  endif()
  return_manifest()
endfunction()

# install_libraries(FILES...) copies what the files load, unchanged. conda-forge's libraries already
# look for each other in their own folder.
function(install_libraries)
  # glibc must match the host's loader and name services, and NVIDIA's libraries its driver.
  file(GET_RUNTIME_DEPENDENCIES MODULES ${ARGN} RESOLVED_DEPENDENCIES_VAR found
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so"
                           "^lib(cuda|nvidia-ml)\\.so" ${host_libraries})
  set(libraries "")
  foreach(library IN LISTS found)
    cmake_path(NORMAL_PATH library)
    list(APPEND libraries "${library}")
    if(library MATCHES "^(.*)/libmkl_core(\\.so.*)$")
      # MKL opens its kernels for the processor at run time.
      foreach(kernels avx* def mc* vml_*)
        file(GLOB more "${CMAKE_MATCH_1}/libmkl_${kernels}${CMAKE_MATCH_2}")
        list(APPEND libraries ${more})
      endforeach()
    endif()
  endforeach()
  file(INSTALL ${libraries} DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/troupe" FOLLOW_SYMLINK_CHAIN)

  set(paths "")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    list(APPEND paths "lib/${name}")
  endforeach()
  install_licences(${paths})
  return_manifest()
endfunction()

# install_licences(PATHS...) copies the licences of the conda packages that hold these paths.
function(install_licences)
  file(GLOB records "${dependency_prefix}/conda-meta/*.json")
  if(NOT records)
    message(WARNING "Not built in a conda environment: the libraries' licences are not installed.")
  endif()
  foreach(record_file IN LISTS records)
    file(READ "${record_file}" record)
    foreach(path IN LISTS ARGN)
      string(FIND "${record}" "\"${path}\"" position)
      if(position GREATER -1)
        install_licence("${record}")
        break()
      endif()
    endforeach()
  endforeach()
  return_manifest()
endfunction()

function(install_licence record)
  # Not string(JSON), which is slow on a record that lists thousands of files.
  foreach(key name version extracted_package_dir)
    string(REGEX MATCH "\"${key}\": *\"([^\"]*)\"" match "${record}")
    set(${key} "${CMAKE_MATCH_1}")
  endforeach()
  file(GLOB texts "${extracted_package_dir}/info/licenses/*"
       "${extracted_package_dir}/share/licenses/*/*")
  if(NOT texts)
    message(WARNING "conda's package cache has no licence for ${name}, so none is installed.")
  endif()
  file(INSTALL ${texts}
       DESTINATION "${CMAKE_INSTALL_PREFIX}/share/doc/troupe/licenses/${name}-${version}")
  return_manifest()
endfunction()
