if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(unused ^amx/absent)
else()
  set(unused "^amx/(head_products|matmul|registers)")
endif()

lockstep_library(cpu EXCEPT ${unused}
  PUBLIC lockstep_kernels
  PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::highway)
# Only the multiply-adds that the source spells out are fused, so a value rounds the same way in
# the middle of a row and in its tail.
target_compile_options(lockstep_cpu PRIVATE -ffp-contract=off)
# Highway compiles it once for each instruction set, and it takes longest: better beside the rest.
set_source_files_properties(simd/dispatch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
