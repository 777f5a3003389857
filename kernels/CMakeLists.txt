lockstep_library(kernels SOURCES cost.cpp operands.cpp PUBLIC lockstep_core)

add_subdirectory(cpu)
add_subdirectory(cuda)
