lockstep_pytest(profile test_profile.py)
