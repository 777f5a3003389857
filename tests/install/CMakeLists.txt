lockstep_pytest(packages test_packages.py)
