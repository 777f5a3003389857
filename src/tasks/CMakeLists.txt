lockstep_library(tasks
  SOURCES
    causal_lm.cpp
    dialogue.cpp
    dialogue_formats.cpp
    dialogue_layouts.cpp
    documents.cpp
    encoder_task.cpp
    extractive.cpp
    generation.cpp
    masked_lm.cpp
    next_token.cpp
    packing.cpp
    sampling.cpp
    task.cpp
    two_streams.cpp
  PUBLIC lockstep_models lockstep_data lockstep_text)
