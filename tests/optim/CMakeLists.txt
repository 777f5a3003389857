lockstep_pytest(lora_and_muon test_lora_and_muon.py)
lockstep_pytest(overflow test_overflow.py)
