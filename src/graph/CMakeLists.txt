lockstep_library(graph SOURCES backward.cpp graph.cpp node.cpp padding.cpp PUBLIC lockstep_kernels)
