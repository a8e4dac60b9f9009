set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

troupe_library(proto SOURCES config.proto events.proto options.proto wire.proto
               DEPS protobuf::libprotobuf)
target_include_directories(troupe_proto SYSTEM PUBLIC ${generated})
protobuf_generate(TARGET troupe_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
