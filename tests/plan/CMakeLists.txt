lockstep_test(passes SOURCES passes_test.cpp LINKS lockstep_plan lockstep_nn lockstep_cuda)
lockstep_pytest(plan test_plan.py test_decks.py test_estimate.py)
lockstep_pytest(reduce_in test_reduce_in.py)
lockstep_pytest(small_cards test_small_cards.py)
