lockstep_pytest(journal test_journal.py)
lockstep_pytest(same_bits test_same_bits.py)
