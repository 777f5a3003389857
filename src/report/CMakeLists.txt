lockstep_library(report
  SOURCES history.cpp model_description.cpp page.cpp plot.cpp shard_description.cpp
  PUBLIC lockstep_train
  PRIVATE HDF5::HDF5)
