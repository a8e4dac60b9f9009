# A model's folder. The LibTorch module links this too, so it must not use Protobuf.
troupe_library(language_files SOURCES architecture.cc fingerprint.cc split.cc weight_files.cc
               DEPS absl::crc32c absl::statusor absl::strings nlohmann_json::nlohmann_json)

troupe_library(language SOURCES model.cc DEPS troupe_language_files troupe_network)

# They run on LibTorch's own OpenMP threads. FindOpenMP would make every preset need a runtime.
troupe_library(language_kernels NUMERIC SOURCES cpu_kernels.cc DEPS troupe_network)
target_compile_options(troupe_language_kernels PRIVATE -fopenmp)
set_source_files_properties(cpu_kernels.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON) # Other flags.
target_link_options(troupe_language_kernels INTERFACE -fopenmp)

target_sources(troupe_libtorch PRIVATE libtorch/adamw.cc libtorch/allocator.cc libtorch/attention.cc
               libtorch/generator.cc libtorch/gradient.cc libtorch/head.cc libtorch/module.cc
               libtorch/parameters.cc libtorch/peers.cc libtorch/sampler.cc
               libtorch/trained_model.cc libtorch/transformer.cc libtorch/weights.cc)
target_link_libraries(troupe_libtorch PRIVATE troupe_language_files troupe_language_kernels
                      absl::synchronization)
