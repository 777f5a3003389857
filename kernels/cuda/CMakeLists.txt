if(NOT LOCKSTEP_HAS_CUDA)
  lockstep_library(cuda SOURCES runtime/absent.cpp runtime/workspace.cpp PUBLIC lockstep_kernels)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ops/*.cu ops/*.cpp runtime/*.cpp self_check/*.cu self_check/*.cpp)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
set(row_kernels ${sources})
list(FILTER row_kernels INCLUDE REGEX "\\.cu$")
list(FILTER row_kernels EXCLUDE REGEX "(attention[a-z_]*|grouped_matmul|delta_sweeps)\\.cu$")
lockstep_batch_cuda(sources row_kernels ${row_kernels})
# The simulator builds the same files.
set_property(GLOBAL PROPERTY LOCKSTEP_CUDA_SOURCES ${sources})

lockstep_library(cuda SOURCES ${sources} PUBLIC lockstep_kernels lockstep_cuda_vendor)

# The PTX of these two is the same, so it is made once.
if("100" IN_LIST CMAKE_CUDA_ARCHITECTURES AND "120-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  list(REMOVE_ITEM architectures 120-real)
  set_property(TARGET lockstep_cuda PROPERTY CUDA_ARCHITECTURES ${architectures})
  target_compile_options(lockstep_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_100,code=sm_120>)
endif()

# ptxas' report and the PTX are kept beside each object, where tests/machine_code reads them.
target_compile_options(lockstep_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-v>)
set_property(TARGET lockstep_cuda PROPERTY CUDA_COMPILER_LAUNCHER
  ${PROJECT_SOURCE_DIR}/cmake/keep-ptxas-report.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
