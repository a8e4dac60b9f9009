troupe_test(display SOURCES display_test.cc DEPS troupe_job)
troupe_test(local SOURCES local_test.cc DEPS troupe_job)
troupe_test(placement SOURCES placement_test.cc DEPS troupe_job rapidcheck)
troupe_test(slurm SOURCES slurm_test.cc DEPS troupe_slurm)
