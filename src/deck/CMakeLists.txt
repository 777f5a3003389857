lockstep_library(deck PUBLIC lockstep_files)
