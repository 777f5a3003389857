lockstep_test(readers SOURCES fuzz_test.cpp LINKS lockstep_report lockstep_cpu lockstep_nccl)
lockstep_pytest(report test_inspect.py test_report.py LABELS sanitized)
