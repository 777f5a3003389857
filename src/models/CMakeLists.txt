lockstep_library(models PUBLIC lockstep_nn lockstep_deck)
