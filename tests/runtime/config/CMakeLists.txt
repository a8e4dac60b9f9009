troupe_test(config SOURCES algorithm_test.cc cosmos_test.cc free_form_test.cc language_test.cc
                           load_test.cc write_test.cc
            DEPS troupe_config)
