lockstep_library(data
  SOURCES corpus.cpp dataset.cpp dealing.cpp encoding.cpp format.cpp hdf5.cpp losses.cpp prepare.cpp
          recognition.cpp record.cpp record_reader.cpp sampler.cpp scan.cpp shard_layout.cpp
          shard_reader.cpp shard_writer.cpp sources.cpp survey.cpp text_formats.cpp
  PUBLIC lockstep_comm lockstep_text
  PRIVATE HDF5::HDF5 OpenMP::OpenMP_CXX)
