troupe_test(config SOURCES load_test.cc write_test.cc DEPS troupe_config)
