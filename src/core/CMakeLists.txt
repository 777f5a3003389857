lockstep_library(core PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::xxhash)
# These let the loop become vector code, with the same bits on every CPU.
set_source_files_properties(normal.cpp PROPERTIES COMPILE_OPTIONS
  "-fopenmp-simd;-fno-math-errno;-ffp-contract=off")
