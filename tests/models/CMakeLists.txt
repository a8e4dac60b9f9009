add_subdirectory(network)

troupe_test(policy SOURCES exploration_test.cc policy_test.cc DEPS troupe_config troupe_models ${LIBTORCH_C10_LIBRARY})
target_include_directories(policy_test SYSTEM PRIVATE ${LIBTORCH_INCLUDE_DIR})
