lockstep_test(ops SOURCES classifier_test.cpp LINKS ${LOCKSTEP_BEFORE_GPU} lockstep_nccl lockstep_cpu)
