lockstep_library(models
  SOURCES bert.cpp bert_names.cpp config_reader.cpp gpt2.cpp llama.cpp model.cpp rotary.cpp
    t5.cpp xlnet.cpp
  PUBLIC lockstep_nn lockstep_io)
