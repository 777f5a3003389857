lockstep_pytest(parity_recorded test_recorded.py)
lockstep_pytest(parity_families test_families.py test_meshes.py FIRST)
lockstep_pytest(parity_live test_live.py test_fusion_qa.py test_lora.py test_muon.py test_replies.py
  test_text_tasks.py
  test_weight_files.py FIRST)
lockstep_pytest(parity_open_models test_open_models.py test_experts.py test_qlora.py FIRST)
