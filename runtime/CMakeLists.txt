troupe_library(device SOURCES device/device.cc device/graph.cc device/thread_pool.cc
               DEPS absl::check absl::function_ref absl::statusor absl::strings Threads::Threads)

if(TROUPE_CUDA)
  add_subdirectory(device/cuda)
else()
  troupe_library(gpu SOURCES device/no_gpu.cc DEPS troupe_device)
endif()

add_subdirectory(config)

troupe_library(data NUMERIC
               SOURCES data/bulk.cc data/completions.cc data/fragment.cc data/safetensors.cc
                       data/row_packing.cc
                       data/tensor.cc
               DEPS troupe_proto absl::crc32c absl::statusor absl::strings
                    nlohmann_json::nlohmann_json)

troupe_library(credentials SOURCES rpc/credentials.cc DEPS absl::check absl::strings OpenSSL::Crypto)

troupe_library(collective NUMERIC SOURCES collective/collective.cc collective/mesh.cc collective/ring.cc
               DEPS troupe_credentials absl::statusor absl::time asio)

troupe_library(nccl SOURCES collective/nccl.cc DEPS troupe_collective troupe_device)
if(TROUPE_CUDA)
  target_sources(troupe_nccl PRIVATE collective/nccl_real.cc)
  target_link_libraries(troupe_nccl PRIVATE troupe_cuda_nccl)
else()
  target_sources(troupe_nccl PRIVATE collective/no_nccl.cc)
endif()

troupe_library(store
               SOURCES metrics/metrics_log.cc store/checkpoint.cc store/checkpoint_arrays.cc
                       store/file_lock.cc store/folder_store.cc store/module_files.cc
                       store/run_files.cc store/run_status.cc store/scores.cc store/shard_file.cc
               DEPS troupe_credentials troupe_data absl::str_format absl::time)

troupe_library(s3 SOURCES store/s3_client.cc store/s3_settings.cc store/s3_store.cc store/s3_xml.cc
               DEPS troupe_config troupe_store asio CURL::libcurl)

troupe_library(event_loop SOURCES process/event_loop.cc DEPS absl::time asio)

troupe_library(rpc SOURCES rpc/parcel.cc rpc/switchboard.cc rpc/transport.cc
               DEPS troupe_credentials troupe_data troupe_event_loop absl::log gRPC::grpc++)

troupe_library(remote_store SOURCES rpc/lead_link.cc store/remote_store.cc store/store_service.cc
               DEPS troupe_event_loop troupe_node_proto troupe_store)

troupe_library(sync
               SOURCES sync/assembly.cc sync/exchange.cc sync/fetcher.cc sync/lane.cc sync/parts.cc
                       sync/server.cc sync/shelf.cc
               DEPS troupe_nccl troupe_rpc)

troupe_library(replica SOURCES process/replica_shell.cc
               DEPS troupe_config troupe_gpu troupe_rpc troupe_store)

troupe_library(child SOURCES process/child.cc DEPS absl::statusor absl::strings absl::time)

add_subdirectory(python)

if(TROUPE_SANITIZE STREQUAL "thread")
  # GCC warns of each of Asio's fences, which ThreadSanitizer does not model.
  set_source_files_properties(collective/ring.cc process/event_loop.cc
                              PROPERTIES COMPILE_OPTIONS -Wno-tsan)
endif()
