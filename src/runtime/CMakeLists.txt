lockstep_library(runtime PUBLIC lockstep_checkpoint lockstep_tasks lockstep_job PRIVATE OpenMP::OpenMP_CXX)
