troupe_library(config
  SOURCES assign.cc carried.cc config.cc conflicts.cc cosmos.cc cosmos_file.cc cosmos_keys.cc
          cosmos_translation.cc defaults.cc free_form.cc overlay.cc override.cc reference.cc
          resume.cc schema.cc suggest.cc task_table.cc text.cc to_toml.cc toml_reader.cc
          toml_scan.cc unknown_key.cc
  DEPS troupe_proto absl::check absl::statusor absl::str_format absl::strings)
target_link_libraries(troupe_config PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
