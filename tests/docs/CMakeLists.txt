lockstep_pytest(docs test_docs.py)
