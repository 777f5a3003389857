if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(amx amx/head_products.cpp amx/matmul.cpp amx/registers.cpp)
else()
  set(amx amx/absent.cpp)
endif()

lockstep_library(cpu
  SOURCES device.cpp dispatch.cpp memory.cpp onednn.cpp team.cpp workspace.cpp ${amx}
  PUBLIC lockstep_kernels
  PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::highway)
# Only the multiply-adds that the source spells out are fused, so a value rounds the same way in
# the middle of a row and in its tail.
target_compile_options(lockstep_cpu PRIVATE -ffp-contract=off)
# Highway compiles it once for each instruction set, and it takes longest: better beside the rest.
set_source_files_properties(dispatch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
