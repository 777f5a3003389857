lockstep_library(train
  SOURCES adaptation.cpp export.cpp
    checkpoint.cpp checkpoints.cpp diagnosis.cpp evaluation.cpp executor.cpp
    initial_weights.cpp journal.cpp loader.cpp loop.cpp model_source.cpp planning.cpp
    peak.cpp profile_summary.cpp profiler.cpp timeline.cpp
    records.cpp replica.cpp resume.cpp runner.cpp schedule.cpp state.cpp stepper.cpp
  PUBLIC lockstep_plan lockstep_tasks lockstep_text lockstep_placement
  PRIVATE OpenMP::OpenMP_CXX)
