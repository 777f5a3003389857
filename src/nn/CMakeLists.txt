lockstep_library(nn PUBLIC lockstep_ops)
