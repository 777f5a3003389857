lockstep_test(formats SOURCES model_files_test.cpp torch_files_test.cpp
  LINKS lockstep_hub lockstep_models ZLIB::ZLIB)
