lockstep_test(io SOURCES deck_test.cpp files_test.cpp model_files_test.cpp torch_files_test.cpp
  LINKS lockstep_io ZLIB::ZLIB)
lockstep_pytest(hub test_hub.py)
