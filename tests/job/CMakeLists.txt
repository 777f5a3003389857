lockstep_test(job SOURCES diagnosis_test.cpp pace_test.cpp LINKS lockstep_job lockstep_nccl)
