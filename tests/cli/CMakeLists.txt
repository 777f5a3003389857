lockstep_pytest(commands test_commands.py LABELS sanitized)
lockstep_pytest(first_use test_first_use.py)
