lockstep_test(deck SOURCES deck_test.cpp LINKS lockstep_tasks)
