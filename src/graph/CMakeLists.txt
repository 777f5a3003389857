lockstep_library(graph PUBLIC lockstep_kernels)
