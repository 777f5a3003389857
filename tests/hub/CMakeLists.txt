lockstep_pytest(hub test_hub.py)
