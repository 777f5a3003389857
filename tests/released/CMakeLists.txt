lockstep_pytest(released test_digests.py test_runs.py)
