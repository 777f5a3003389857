lockstep_library(ops
  SOURCES activation.cpp attention.cpp classifier.cpp dropout.cpp embedding.cpp linear.cpp norm.cpp
          positions.cpp
  PUBLIC lockstep_graph)
