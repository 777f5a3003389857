lockstep_test(readers SOURCES fuzz_test.cpp
  LINKS lockstep_report lockstep_train lockstep_plan lockstep_placement lockstep_nccl lockstep_cpu)
lockstep_pytest(report test_inspect.py test_report.py LABELS sanitized)
