# The fuzz preset's toolchain: the clang in $TROUPE_CLANG, with the standard library, sysroot and
# libraries of the g++ in $CXX. Those are what every dependency was built against.
function(ask_gxx answer question)
  execute_process(COMMAND $ENV{CXX} ${question} OUTPUT_VARIABLE output
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${answer} ${output} PARENT_SCOPE)
endfunction()

ask_gxx(gxx_target -dumpmachine)
ask_gxx(gxx_sysroot -print-sysroot)
ask_gxx(gxx_libgcc -print-libgcc-file-name)
cmake_path(GET gxx_libgcc PARENT_PATH gxx_folder)
set(gxx_flags "--target=${gxx_target} --sysroot=${gxx_sysroot} --gcc-install-dir=${gxx_folder}")
set(gxx_libraries $ENV{CMAKE_PREFIX_PATH}/lib)

set(CMAKE_C_COMPILER $ENV{TROUPE_CLANG})
set(CMAKE_CXX_COMPILER $ENV{TROUPE_CLANG} --driver-mode=g++)
set(CMAKE_C_FLAGS_INIT ${gxx_flags})
# Since version 18, clang mangles some of Abseil's templates differently from g++.
set(CMAKE_CXX_FLAGS_INIT "${gxx_flags} -fclang-abi-compat=17")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=mold -L${gxx_libraries} -Wl,-rpath,${gxx_libraries}")
