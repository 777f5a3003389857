lockstep_pytest(dialogue test_dialogue.py LABELS sanitized)
lockstep_test(tasks SOURCES masks_test.cpp sampling_test.cpp LINKS lockstep_tasks)
lockstep_pytest(encoder_tasks test_encoder_tasks.py)
lockstep_pytest(chat test_chat.py)
