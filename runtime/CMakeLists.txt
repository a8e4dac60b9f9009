troupe_library(device SOURCES device/thread_pool.cc
               DEPS absl::check absl::function_ref absl::statusor absl::strings Threads::Threads)

add_subdirectory(config)
