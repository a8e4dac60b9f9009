add_subdirectory(network)

troupe_library(models NUMERIC SOURCES mlp.cc normalizer.cc policy.cc
               DEPS troupe_collective troupe_data troupe_device troupe_network)
