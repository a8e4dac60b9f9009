troupe_test(actor SOURCES actor_test.cc DEPS troupe_actor)
troupe_test(prompt_order SOURCES prompt_order_test.cc DEPS troupe_config)
troupe_test(managed SOURCES managed_test.cc modes_test.cc DEPS troupe_checks rapidcheck)

# For test_gymnasium.py.
add_executable(env_driver env_driver.cc)
target_link_libraries(env_driver PRIVATE troupe_envs)
set_target_properties(env_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

# For bridge.py.
add_executable(bridge_driver bridge_driver.cc)
target_link_libraries(bridge_driver PRIVATE troupe_envs)
set_target_properties(bridge_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
