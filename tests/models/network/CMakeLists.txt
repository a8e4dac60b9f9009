troupe_test(fused_network SOURCES fused_network_test.cc DEPS troupe_network)
troupe_test(network_allocation SOURCES allocation_test.cc DEPS troupe_network)

troupe_test(network_oracle SOURCES oracle_test.cc DEPS troupe_network)
add_dependencies(network_oracle_test troupe_libtorch)

troupe_test(missing_module SOURCES missing_module_test.cc DEPS troupe_network)
set_target_properties(missing_module_test PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
