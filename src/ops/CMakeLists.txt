lockstep_library(ops PUBLIC lockstep_graph)
