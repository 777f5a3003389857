lockstep_library(report PUBLIC lockstep_train PRIVATE HDF5::HDF5)
