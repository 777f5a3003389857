lockstep_library(nn SOURCES distance_bias.cpp layers.cpp PUBLIC lockstep_ops)
