lockstep_pytest(metrics test_metrics.py)
