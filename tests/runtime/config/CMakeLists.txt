troupe_test(config SOURCES cosmos_test.cc language_test.cc load_test.cc write_test.cc free_form_test.cc
            DEPS troupe_config)
