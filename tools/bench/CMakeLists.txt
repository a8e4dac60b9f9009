find_package(benchmark CONFIG REQUIRED)

add_executable(network_bench EXCLUDE_FROM_ALL network_bench.cc)
target_link_libraries(network_bench PRIVATE troupe_network benchmark::benchmark)
add_dependencies(network_bench troupe_libtorch)
