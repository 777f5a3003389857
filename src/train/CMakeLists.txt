lockstep_library(train PUBLIC lockstep_profile)
