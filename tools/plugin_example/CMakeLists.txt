cmake_minimum_required(VERSION 3.22)
project(example LANGUAGES CXX)

find_package(troupe 0.1 REQUIRED)

add_library(example MODULE example.cc)
target_link_libraries(example PRIVATE troupe::plugin)
