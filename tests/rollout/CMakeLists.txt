troupe_test(actor SOURCES actor_test.cc DEPS troupe_actor)
troupe_test(prompt_order SOURCES prompt_order_test.cc DEPS troupe_config)
troupe_test(managed SOURCES managed_test.cc modes_test.cc DEPS troupe_checks rapidcheck)

# The example, one that has a term for every manager, and three that cannot be used.
add_library(plugin_example MODULE ${PROJECT_SOURCE_DIR}/tools/plugin_example/example.cc)
foreach(variant IN ITEMS every_manager other_version no_entry unresolved)
  add_library(plugin_${variant} MODULE sample_plugin.cc)
  string(TOUPPER ${variant} definition)
  target_compile_definitions(plugin_${variant} PRIVATE ${definition})
endforeach()
troupe_test(host SOURCES mujoco_test.cc plugin_test.cc DEPS troupe_checks)
foreach(name IN ITEMS example every_manager other_version no_entry unresolved)
  target_link_libraries(plugin_${name} PRIVATE troupe::plugin)
  set_target_properties(plugin_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
  add_dependencies(host_test plugin_${name})
endforeach()

# For test_gymnasium.py and test_mujoco.py.
add_executable(env_driver env_driver.cc)
target_link_libraries(env_driver PRIVATE troupe_data troupe_envs)
set_target_properties(env_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

# For bridge.py.
add_executable(bridge_driver bridge_driver.cc)
target_link_libraries(bridge_driver PRIVATE troupe_envs)
set_target_properties(bridge_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
