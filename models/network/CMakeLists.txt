# The LibTorch module links this too.
troupe_library(network_spec SOURCES network_spec.cc DEPS troupe_device)

troupe_library(network
               SOURCES fused_network.cc kernel_network.cc kernels.cc libtorch_loader.cc network.cc
                       packed_mlp.cc
               DEPS troupe_device troupe_network_spec absl::check absl::no_destructor absl::statusor absl::strings
                    hwy::hwy ${CMAKE_DL_LIBS})

# LibTorch's own CMake package would bring global flags and a second search for Protobuf and MKL.
find_path(LIBTORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(LIBTORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(LIBTORCH_C10_LIBRARY c10 REQUIRED)

# The only target that links LibTorch. MakeNetwork loads it on demand.
add_library(troupe_libtorch MODULE libtorch_module.cc libtorch_static.cc)
target_sources(troupe_libtorch PRIVATE libtorch_autograd.cc libtorch_function.cc libtorch_script.cc
                                       libtorch_trial.cc)
target_precompile_headers(troupe_libtorch PRIVATE <ATen/core/Tensor.h> <absl/status/statusor.h>)
target_link_libraries(troupe_libtorch PRIVATE troupe_network_spec)
target_include_directories(troupe_libtorch PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(troupe_libtorch SYSTEM PRIVATE ${LIBTORCH_INCLUDE_DIR})
target_link_libraries(troupe_libtorch PRIVATE troupe_device absl::absl_check absl::absl_log absl::statusor
                      absl::strings ${LIBTORCH_CPU_LIBRARY} ${LIBTORCH_C10_LIBRARY})

cmake_path(GET LIBTORCH_CPU_LIBRARY PARENT_PATH libtorch_folder)
if(TROUPE_CUDA AND EXISTS ${libtorch_folder}/libtorch_cuda.so)
  target_compile_definitions(troupe_libtorch PRIVATE TROUPE_LIBTORCH_CUDA)
  # No symbol of torch_cuda is used: it registers its operators when it is loaded. The CUDA runtime
  # is the shared one, whose state LibTorch's inline functions expect to share.
  target_link_libraries(troupe_libtorch PRIVATE ${libtorch_folder}/libc10_cuda.so CUDA::cudart
    -Wl,--push-state,--no-as-needed ${libtorch_folder}/libtorch_cuda.so -Wl,--pop-state)
elseif(TROUPE_CUDA AND TROUPE_BUILD_TESTS)
  # The CPU's LibTorch has the headers for CUDA too, so this much can be checked without 4 GB more.
  add_library(libtorch_cuda_check OBJECT libtorch_static.cc)
  target_compile_definitions(libtorch_cuda_check PRIVATE TROUPE_LIBTORCH_CUDA
                                                         C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
  target_link_libraries(libtorch_cuda_check PRIVATE troupe_device CUDA::toolkit)
  target_include_directories(libtorch_cuda_check SYSTEM PRIVATE ${LIBTORCH_INCLUDE_DIR})
endif()

if(TROUPE_SANITIZE MATCHES "address" AND NOT TROUPE_SANITIZE MATCHES "fuzzer")
  # With every check, the accumulators leave their registers and whole jobs are too slow to test.
  # AddressSanitizer still sees each load and store of an array.
  set_source_files_properties(kernels.cc PROPERTIES COMPILE_OPTIONS
    "-O2;-fno-sanitize-address-use-after-scope;-fno-sanitize=undefined")
endif()
