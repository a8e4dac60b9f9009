if(TROUPE_BUILD_TESTS)
  add_subdirectory(bench)
endif()
