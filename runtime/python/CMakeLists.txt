troupe_library(python SOURCES launcher.cc DEPS troupe_child troupe_config troupe_store)
