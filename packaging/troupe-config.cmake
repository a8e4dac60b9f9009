# What find_package(troupe) reads. It defines troupe::plugin; see docs/plugins.md.
include("${CMAKE_CURRENT_LIST_DIR}/troupe-targets.cmake")
