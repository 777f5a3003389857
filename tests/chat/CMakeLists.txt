lockstep_pytest(chat_layout test_layout.py)
