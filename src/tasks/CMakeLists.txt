lockstep_library(tasks
  SOURCES
    causal_lm.cpp
    generation.cpp
    next_token.cpp
    packing.cpp
    sampling.cpp
    task.cpp
  PUBLIC lockstep_models lockstep_data lockstep_text)
