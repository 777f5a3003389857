lockstep_library(ops
  SOURCES activation.cpp attention.cpp classifier.cpp dropout.cpp embedding.cpp linear.cpp norm.cpp
          positions.cpp two_streams.cpp
  PUBLIC lockstep_graph)
