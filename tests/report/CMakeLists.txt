lockstep_test(readers SOURCES fuzz_test.cpp LINKS ${LOCKSTEP_BEFORE_GPU} lockstep_nccl lockstep_cpu)
lockstep_pytest(report test_inspect.py test_report.py LABELS sanitized)
